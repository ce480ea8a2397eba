"""Plot efficiency against the limit on ridges and gaps, from the store of feature-limits.toml."""

import argparse

from matplotlib.figure import Figure

from notes_hpc import open_results

LIMIT, WAVELENGTH, ANGLE = "problem.min_gap_nm", "problem.wavelength_nm", "problem.angle_deg"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("picture")
    options = parser.parse_args()

    runs = open_results(options.store).table().query("status == 'done'")
    percent = 100 * runs.pivot_table("objective", index=LIMIT, columns=[WAVELENGTH, ANGLE])
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for colour, wavelength_nm in enumerate(percent.columns.unique(WAVELENGTH)):
        lines = axes.plot(percent[wavelength_nm], color=f"C{colour}", linewidth=0.9, alpha=0.7)
        lines[0].set_label(f"{wavelength_nm:,.0f} nm, each angle")
    axes.plot(percent.mean(axis=1), "o-", color="black", linewidth=2, label="Mean")
    axes.set(xlabel="Narrowest ridge and gap allowed (nm)", ylabel="Efficiency (%)")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(options.picture, dpi=110)
    print(percent.agg(["mean", "min", "max"], axis=1).round(2))


if __name__ == "__main__":
    main()
