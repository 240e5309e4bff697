import math
import sys

import pytest

from bench import conversion
from bench.contestants import BenchError, Run, run_child
from bench.report import make_report, render
from bench.workloads import WORKLOADS


def missed(ours, stock):
    report = make_report(WORKLOADS["dense"], {"lockstep": ours, "stock": stock})
    claims = [verdict.claim for verdict in report.verdicts if not verdict.met]
    assert render("dense", report).count("MISSED") == len(claims)
    return claims


def test_each_target_is_judged_from_medians_and_peaks():
    stock = [Run([9.0, 8.0], [5.0, 5.0, 5.0], 100)]
    assert missed([Run([9.0, 8.0], [3.9, 60.0, 3.9], 84)], stock) == []
    assert missed([Run([9.0, 8.0], [4.1, 0.1, 4.1], 84)], stock) == ["speed over stock's"]
    assert missed([Run([9.0, 8.0], [3.0], 10), Run([9.0, 8.0], [3.0], 86)], stock) == [
        "peak RSS over stock's"
    ]


def test_other_work_is_no_win():
    stock = [Run([9.0, 8.0], [5.0], 100)]
    assert missed([Run([9.001, 8.0], [1.0], 1)], stock) == ["first loss apart from stock's"]
    assert missed([Run([9.0, math.nan], [1.0], 1)], stock) == ["last loss apart from stock's"]


def test_a_failed_child_is_reported_with_its_message():
    with pytest.raises(BenchError, match=r"status 1:\nno such model"):
        run_child([sys.executable, "-c", "import sys; sys.exit(input())"], {}, "no such model")


def test_conversion_is_judged_each_way_against_the_copy():
    runs = {
        conversion.COPY: [conversion.Timing(2.0, 0)],
        conversion.THERE: [conversion.Timing(5.1, 10**8)],
        conversion.BACK: [conversion.Timing(4.9, 10**8), conversion.Timing(4.9, 6 * 10**8)],
    }
    claims = [verdict.claim for verdict in conversion.judge(1, runs).verdicts if not verdict.met]
    assert claims == ["to torch_dist: time over the copy's", "back to hf: anonymous MB"]
