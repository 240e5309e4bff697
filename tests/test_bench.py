import itertools
import json
import math
import os
import sys
from xml.etree import ElementTree

import pytest

from bench import chart, conversion, overheads, ranks, turns
from bench.arithmetic import llama_flops
from bench.contestants import BenchError, Run, run_child
from bench.report import at_least, at_most, make_report, render
from bench.workloads import WORKLOADS, Files, Workload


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


def test_a_paused_trainer_takes_one_step_at_a_time_and_its_failure_is_reported():
    script = "for step in 1 2; do echo noise; echo step $step; sleep 0.2; done; echo broken; exit 1"
    with turns.paused(["bash", "-c", script], {}) as trainer:
        trainer.take_step()
        assert os.WIFSTOPPED(os.waitpid(trainer.child.pid, os.WUNTRACED)[1])
        trainer.take_step()
        assert len(trainer.seconds) == 2
        with pytest.raises(BenchError, match=r"(?s)status 1:.*broken"):
            trainer.take_step()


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


def test_two_ranks_do_the_same_work_as_those_of_transformers(tmp_path):
    import torch
    import transformers

    config = ranks.dense(layers=1) | {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 96}
    workload = Workload(config, timed_steps=1, batch=8, seq_length=16)
    files = Files(tmp_path)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
    model.save_pretrained(files.model)
    rows = torch.randint(256, (sum(ranks.batches_of(workload)), 16)).tolist()
    files.rows.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))

    ours = ranks.run(ranks.PEER_CONTESTANTS["shard 2"], workload, files)
    theirs = ranks.run(ranks.PEER_CONTESTANTS["tensor plan"], workload, files)
    assert ours.losses == pytest.approx(theirs.losses, abs=1e-4)
    assert len(ours.seconds) == len(theirs.seconds) == 1


def test_efficiency_is_the_speedup_over_twice_one_rank():
    seconds = {"one rank": 40, "data 2": 23, "pipeline 2": 24, "one rank, MoE": 4, "expert 2": 2}
    outcome = ranks.judge_scaling({name: Run([9.0], [step], 1) for name, step in seconds.items()})
    assert [(verdict.claim, verdict.value) for verdict in outcome.verdicts if not verdict.met] == [
        ("data 2: scaling efficiency", pytest.approx(20 / 23))
    ]


def test_a_save_is_charged_with_its_copy_its_writing_and_its_publishing():
    seconds = [9, 4, 4, 4, 4.5, 4.2, 4.1, 4, 4.3, 4.1]
    ends = dict(enumerate(itertools.accumulate(seconds), start=1))
    run = overheads.SavingRun(ends, published={4: ends[6] + 0.01, 8: ends[9] + 0.01})
    [verdict] = overheads.judge_saves(run).verdicts
    assert verdict.value == pytest.approx((0.8 + 0.4) / 2 / 4)


def test_the_chart_passes_the_line_exactly_where_a_target_is_met():
    verdicts = [at_least("<a>", 3, 2), at_least("b", 1, 2), at_most("c", 0.4, 0.5), at_most("d", 1, 0.5)]
    bars = [chart.Bar("work", verdict) for verdict in [*verdicts, at_most("gained", -0.1, 0.25)]]
    assert [bar.length for bar in bars] == pytest.approx([1.5, 0.5, 1.25, 0.5, chart.LONGEST_BAR])
    assert "work: <a>" in [element.text for element in ElementTree.fromstring(chart.draw(bars))]


def test_a_target_of_zero_has_a_whole_bar_or_none():
    assert [chart.Bar("memory", at_most("error", error, 0)).length for error in (0, 8)] == [1, 0]
