from bench import gpu
from bench.arithmetic import llama_flops
from bench.contestants import Run

NAME = "SmolLM2-135M, 8 x 2048"


def judged(seconds, loss=9.0, card="NVIDIA H100 80GB HBM3"):
    runs = {"lockstep": [Run([loss], [seconds], 0)], "transformers": [Run([9.0], [0.13], 0)]}
    return gpu.judge(NAME, runs, card)


def missed(outcome):
    return [verdict.claim.removeprefix(f"{NAME}: ") for verdict in outcome.verdicts if not verdict.met]


def test_a_row_is_judged_by_speed_and_by_doing_the_same_work():
    assert missed(judged(0.099)) == []
    assert missed(judged(0.101)) == ["speed over the peer's"]
    assert missed(judged(0.05, loss=9.1)) == ["last loss apart from the peer's"]


def test_utilisation_is_of_the_cards_own_peak():
    half_of_peak = llama_flops(gpu.GPU_WORKLOADS[NAME]) / 378e12
    assert judged(half_of_peak, card="NVIDIA H100 PCIe").table[0][-1] == "50.0%"
    assert judged(half_of_peak, card="Another").table[0][-1] == "378.0 TFLOP/s of an unknown peak"


def test_rows_that_cannot_run_say_why_and_give_no_verdict(monkeypatch):
    monkeypatch.setattr("bench.gpu_cards.visible_cards", list)
    for preset, reason in [("default", "add --cuda"), ("cuda", "needs 1 GPU, and this process sees 0")]:
        monkeypatch.setenv("LOCKSTEP_PRESET", preset)
        outcome = gpu.measure()
        assert [row[0] for row in outcome.table[1:] if reason in row[1]] == list(gpu.GPU_WORKLOADS)
        assert outcome.verdicts == []
