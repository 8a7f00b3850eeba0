"""The lines under a build's table that name the worst samples."""

from npumake.report.build import print_build
from npumake.report.records import BuildReport, PackageRecord


def test_a_large_fleet_gets_lines_for_only_its_worst_models(capsys):
    def package(number, target, db):
        figures = {"median_sqnr_db": 60.0, "worst_samples": [{"name": f"{number}.jpg", "index": 0, "sqnr_db": db}]}
        return PackageRecord(f"net{number}", target, "built", figures, f"net{number}", [], {})

    packages = [package(n, target, 50.0 - n - loss) for n in range(40) for target, loss in (("a", 0), ("b", 0.5))]
    print_build(BuildReport([], packages, 0, "id", "2026-01-01T00:00:00+00:00", "eval"))
    assert [line for line in capsys.readouterr().out.splitlines() if "orst samples" in line] == [
        *(f"Worst samples of net{n}/b: {n}.jpg {49.5 - n} dB (median 60.0 dB)" for n in (39, 38, 37)),
        "The worst samples of 37 more model(s) are in their eval.json.",
    ]
