"""Runs the suite that all back ends share, and a model, under each tool of NVIDIA's `compute-sanitizer`.

It needs `--device cuda`. Each tool's report is kept in target/conformance.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import SkipTest

from conformance._frame import RESULTS, Shard, main

ROOT = Path(__file__).parents[1]
TOOLS = ("memcheck", "racecheck", "synccheck")
PARTS = 4

# In bf16 and at these sizes, products and attention are Rutile's own on Hopper.
MODEL = """
import torch, transformers

sizes = dict(hidden_size=512, intermediate_size=1408, num_hidden_layers=2, vocab_size=1001, use_cache=False)
config = transformers.LlamaConfig(**sizes, num_attention_heads=8, num_key_value_heads=2)
model, tokens = transformers.LlamaForCausalLM(config), torch.randint(1001, (3, 150))
with torch.no_grad():
    # racecheck itself fails in one of cuBLAS's kernels.
    wanted = model(tokens).logits
    compiled, tokens = torch.compile(model.cuda().bfloat16(), backend="rutile"), tokens.cuda()
    torch.testing.assert_close(compiled(tokens).logits.cpu().float(), wanted, rtol=0.05, atol=0.05)
    print("inference matches", flush=True)
compiled(tokens, labels=tokens).loss.backward()
torch.cuda.synchronize()
"""


def sanitize(tool: str, arguments: list[str], log: Path) -> None:
    # PyTorch's own kernels are left out, and its allocator would hide an access just past a tensor's end.
    others = [f"--kernel-name-exclude=kns={name}" for name in ("_ZN2at", "cutlass", "nvjet", "cudnn", "xmma")]
    # A test has the driver refuse a wild address, and imports take longer than the tool would wait.
    options = ["--report-api-errors=no", "--launch-timeout=600", "--target-processes=application-only"]
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=99", *options]
    environment = os.environ | ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool == "memcheck" else {})
    with log.open("w") as output:
        command += [*others, sys.executable, *arguments]
        status = subprocess.call(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
    assert status == 0, f"it ended with status {status}; see {log}"


def run(shard: Shard) -> None:
    files = sorted(map(str, (ROOT / "tests" / "kernels").glob("test_*.py")))
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cuda"]
    programs = {"model": ["-c", MODEL]} | {f"kernels{part}": [*pytest, *files[part::PARTS]] for part in range(PARTS)}
    cases = {f"{tool}[{name}]": (tool, name) for tool in TOOLS for name in programs}
    for case in shard.choose(cases):
        with shard.case(case):
            if shard.device != "cuda" or not shutil.which("compute-sanitizer"):
                raise SkipTest("it needs a GPU and compute-sanitizer")
            tool, name = cases[case]
            sanitize(tool, programs[name], RESULTS / f"{tool}-{name}.log")


if __name__ == "__main__":
    main(run)
