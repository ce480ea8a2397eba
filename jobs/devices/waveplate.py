"""A half-wave plate from a subwavelength grating: a merit of one's own on the built-in solver."""

from notes_hpc import Metagrating, run


class HalfWavePlate(Metagrating):
    def merit(self, amplitudes):
        """The share of circular light that is transmitted with the other handedness."""
        tm, te = amplitudes[:, 0]
        return abs(tm - te) ** 2 / 4


if __name__ == "__main__":
    lights = [{"order": 0, "polarisation": name} for name in ("TM", "TE")]
    device = {"period_nm": 600, "material": "silicon", "thickness_nm": {"min": 300, "max": 900}}
    plate = HalfWavePlate(wavelength_nm=1550, targets=lights, min_ridge_nm=80, min_gap_nm=80, **device)
    results = run({"problem": plate, "search": {"solves": 600}}, "out/waveplate")
    print(results.table()[["objective", "thickness_nm", "target_0", "target_1"]])
