import math
import sys

import pytest

from bench import conversion
from bench.arithmetic import llama_flops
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
    assert missed([Run([9.0, 8.0], [3.4, 60.0, 3.4], 74)], stock) == []
    assert missed([Run([9.0, 8.0], [3.5, 0.1, 3.5], 74)], stock) == ["speed over stock's"]
    assert missed([Run([9.0, 8.0], [3.0], 10), Run([9.0, 8.0], [3.0], 76)], stock) == [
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


def test_a_step_of_smollm2_has_the_arithmetic_of_its_matrices_and_its_causal_attention():
    matrices = 134_515_008 - 61 * 576  # The published count, less the norms.
    pairs = 2 * sum(range(1, 513))
    assert llama_flops(WORKLOADS["dense"]) == 6 * matrices * 1024 + 30 * 12 * pairs * 576
