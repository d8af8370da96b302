import re
import sys

import pytest

from olp._command.main import main


@pytest.mark.slow
def test_the_demo_tells_the_truth_without_matplotlib(capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    out, err = capsys.readouterr()
    assert "%|" in err and "%|" not in out

    low, high = map(float, re.search(r"95% interval (\S+) to ([\d.]+)", out).groups())
    assert 0.85 < low < high < low + 0.05

    usual, large, skimmed = re.findall(r"(yes|no) +([\d.]+)%   (.*)", out)
    assert [usual[0], skimmed[0]] == ["no", "yes"]
    assert min(float(large[1]), float(skimmed[1])) > 10 * float(usual[1])
    assert "times this card's usual" in large[2] and skimmed[2].startswith("terminal=t7: ")
    assert (tmp_path / "olp-demo" / "payments.csv").exists()

    runs = [line.split() for line in out.splitlines() if re.match(r" +(shuffled|sorted) ", line)]
    assert [run[1] for run in runs] == ["FIFO", "RS", "RS-x"] * 2
    for _, policy, _, on_buffer, bound, on_all, all_bound in runs:
        assert float(on_buffer) < float(bound.rstrip("*"))
        assert all_bound == "none" if policy == "FIFO" else float(on_all) < float(all_bound[:-1])

    report = tmp_path / "olp-demo" / "report.html"
    assert out.rstrip().endswith(report.resolve().as_uri())
    shown = report.read_text("utf-8")
    assert f"{low:.3f}" in shown

    assert main(re.search(r"olp (train .*)", out)[1].split()) == 0
    assert report.read_text("utf-8") == shown  # the command that it prints is what it ran
