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

    low, high = map(float, re.search(r"200,000 +\S+ +(\S+) to (\S+)", out).groups())
    assert 0.75 < low < high < low + 0.05

    usual, odd, hacked, later = re.findall(r"([\d.]+)%   (.*)", out)
    assert float(odd[0]) > 10 * float(usual[0])
    assert float(hacked[0]) > 10 * max(float(usual[0]), float(later[0]))
    assert hacked[1].startswith("shop=s7, lately (+") and "lately" not in later[1]

    runs = [line.split() for line in out.splitlines() if re.match(r" +(shuffled|sorted) ", line)]
    assert [run[1] for run in runs] == ["FIFO", "RS", "RS-x"] * 2
    for _, policy, _, on_buffer, bound, on_all, all_bound in runs:
        assert float(on_buffer) < float(bound.rstrip("*"))
        assert all_bound == "none" if policy == "FIFO" else float(on_all) < float(all_bound[:-1])

    report = tmp_path / "olp-demo" / "report.html"
    assert out.rstrip().endswith(report.resolve().as_uri())
    shown = report.read_text("utf-8")
    assert "shop, lately" in shown

    assert main(re.search(r"olp (train .*)", out)[1].split()) == 0
    assert report.read_text("utf-8") == shown  # the command that it prints is what it ran
