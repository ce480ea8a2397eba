"""Draw the pictures of the README and the guides, from the folder in which you followed the guides."""

import io
import tomllib
from pathlib import Path

import gdstk
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from notes_hpc import ElasticStructure, Metagrating, Metasurface, open_results

PICTURES = Path(__file__).parent
METASURFACES = PICTURES.parents[1] / "jobs/metasurfaces"


def problem_settings(job: Path) -> dict:
    """Return the keys of a job's `[problem]`, without its `kind`."""
    return {key: value for key, value in tomllib.loads(job.read_text())["problem"].items() if key != "kind"}


def save(picture: Path | io.BytesIO, name: str) -> None:
    """Save a picture among the manual's, with a palette that keeps it small."""
    image = Image.open(picture).convert("RGB")
    image.thumbnail((1200, 1200))
    image.quantize(128).save(PICTURES / name, optimize=True)


def rendered(figure: Figure) -> io.BytesIO:
    """Return a figure as a PNG."""
    picture = io.BytesIO()
    figure.savefig(picture, dpi=100, bbox_inches="tight")
    return picture


def three_devices() -> Figure:
    """Draw the guides' grating and bracket, with a record metasurface between them."""
    gratings, brackets = open_results("out/deflector"), open_results("out/bracket")
    grating = gratings.design(gratings.table().set_index("run")["objective"].idxmax())
    metasurface = np.load(METASURFACES / "records/81nm.npz")["design"]
    bracket = brackets.design(brackets.table()["run"][0])

    figure = Figure(figsize=(12, 3), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    Metagrating(**problem_settings(Path("deflector.toml"))).draw_field(left, grating)
    period_x_nm, period_y_nm = problem_settings(METASURFACES / "leaderboard.toml")["period_nm"]
    two_periods = Metasurface(wavelength_nm=1050, period_nm=[period_x_nm, 2 * period_y_nm], material=3.45)
    two_periods.draw(middle, np.tile(metasurface, 2))
    ElasticStructure(**problem_settings(Path("bracket.toml"))).draw(right, bracket)
    left.set_title("A grating and its field")
    middle.set_title("A metasurface, from above")
    right.set_title("A solid bracket")
    return figure


def mask() -> Figure:
    """Draw one corner of the exported mask, from its polygons."""
    [path] = Path("out/deflector/export").glob("*.gds")
    [grating] = gdstk.read_gds(path).top_level()
    left_um, bottom_um = np.min([polygon.bounding_box()[0] for polygon in grating.get_polygons()], axis=0)
    figure = Figure(figsize=(8, 2.2), layout="constrained")
    axes = figure.subplots()
    for polygon in grating.get_polygons():
        axes.fill(*(polygon.points - (left_um, bottom_um)).T, color="0.2", linewidth=0)
    axes.set(xlim=(-0.2, 5.75), ylim=(-0.2, 1.2), aspect="equal", xlabel="x (µm)", ylabel="y (µm)")
    return figure


if __name__ == "__main__":
    save(rendered(three_devices()), "three-devices.png")
    save(rendered(mask()), "mask.png")
    save(min(Path("out/deflector/analysis").glob("*_wavelength_nm.png")), "spectrum.png")
    save(Path("out/deflector/best.png"), "deflector.png")
    save(Path("out/bracket/best.png"), "bracket.png")
    save(Path("out/trial/report/figures/overview-1.png"), "sweep.png")
