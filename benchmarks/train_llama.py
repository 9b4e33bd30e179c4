"""Two layers of an 8B Llama under torch.compile, as people train it: `train_llama.py STEPS`. Needs transformers."""

import sys
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=2,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    use_cache=False,
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).bfloat16().train()
step = torch.compile(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for number in range(int(sys.argv[1])):
    start = time.perf_counter()
    tokens = torch.randint(0, config.vocab_size, (4, 4096), device="cuda")
    loss = step(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {number}: loss {loss.item():.4f}, {time.perf_counter() - start:.5f} s", flush=True)
