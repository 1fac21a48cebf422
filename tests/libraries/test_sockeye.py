"""Sockeye's two commands, on a language whose translation is its upper case."""

import random
import subprocess
import sys

TRAINING = """
    --source train.src --target train.tgt --validation-source dev.src --validation-target dev.tgt --output model
    --num-layers 1 --num-embed 32 --transformer-model-size 32 --transformer-feed-forward-num-hidden 32
    --transformer-attention-heads 2 --transformer-dropout-attention 0 --transformer-dropout-act 0
    --transformer-dropout-prepost 0 --batch-type sentence --batch-size 16 --max-seq-len 4 --shared-vocab
    --initial-learning-rate 0.01 --max-updates 500 --checkpoint-interval 100 --decode-and-evaluate 0
"""


def sockeye(command, arguments, folder):
    line = [sys.executable, "-m", f"sockeye.{command}", "--use-cpu", *arguments.split()]
    run = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr[-2000:]
    return run.stdout


def test_it_learns_to_translate(tmp_path):
    for name, count in ("train", 200), ("dev", 10):
        text = "".join(" ".join(random.sample("abcdef", random.randint(1, 3))) + "\n" for _ in range(count))
        (tmp_path / f"{name}.src").write_text(text)
        (tmp_path / f"{name}.tgt").write_text(text.upper())
    sockeye("train", TRAINING, tmp_path)
    found = sockeye("translate", "--models model --input dev.src --batch-size 4", tmp_path)
    assert sum(map(str.__eq__, found.splitlines(), text.upper().splitlines())) >= 8


def test_it_saves_and_resumes_with_two_buckets(tmp_path):
    (tmp_path / "text").write_text("a b c\n" * 12 + "a b c a b c a b c a\n" * 4)
    options = """
        -s text -t text -vs text -vt text -o model --max-seq-len 12 --batch-type sentence --batch-size 4
        --checkpoint-interval 1 --decode-and-evaluate 0 --num-layers 1 --num-embed 4 --transformer-model-size 4
        --transformer-attention-heads 1 --transformer-feed-forward-num-hidden 4
    """
    for updates in 2, 3:
        sockeye("train", f"{options} --max-updates {updates}", tmp_path)
    assert (tmp_path / "model" / "params.00003").exists()
