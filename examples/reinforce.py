"""Reinforcement learning on a language model: it samples from the very weights that it trains.

    python examples/reinforce.py --model HuggingFaceTB/SmolLM2-135M-Instruct

The reward is the share of digits in a reply. Each reply is weighed against the others to the same
prompt, as in GRPO, so no critic is needed.
"""

import argparse

import novatorch
from novatorch import llm

PROMPTS = ["My favourite thing is", "The answer to that is"]
SKIP = -100


def reward(text: str) -> float:
    return sum(map(str.isdigit, text)) / max(len(text), 1)


def log_probabilities(model: llm.LanguageModel, replies: list[llm.Request]) -> novatorch.Tensor:
    """Of each whole reply, with a gradient."""
    longest = max(len(one.prompt) + len(one.tokens) for one in replies)
    texts = [(one.prompt + one.tokens + [0] * longest)[:longest] for one in replies]
    targets = [
        ([SKIP] * len(one.prompt) + one.tokens + [SKIP] * longest)[:longest] for one in replies
    ]
    ids, wanted = novatorch.tensor([texts, targets], device=model.head.weight.device)
    logits = model(ids[:, :-1]).transpose(1, 2)
    return -novatorch.nn.functional.cross_entropy(logits, wanted[:, 1:], reduction="none").sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--group", type=int, default=16, help="replies to each prompt")
    parser.add_argument("--lr", type=float, default=3e-5)
    arguments = parser.parse_args()

    novatorch.manual_seed(0)
    model = llm.load(arguments.model, dtype=novatorch.float32)
    model.sampling = llm.Sampling(max_new_tokens=12)  # the plain distribution, which is the policy
    optimizer = novatorch.optim.Adam(model.parameters(), arguments.lr)
    for step in range(arguments.steps):
        replies = model.complete([prompt for prompt in PROMPTS for _ in range(arguments.group)])
        scores = log_probabilities(model, replies).view(len(PROMPTS), -1)
        rewards = scores.new_tensor([reward(one.text) for one in replies]).view_as(scores)
        advantages = (rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-6)
        optimizer.zero_grad()
        (-advantages * scores).mean().backward()
        optimizer.step()
        print(f"step {step}: {replies[0].text!a}, mean reward {rewards.mean().item():.3f}")


if __name__ == "__main__":
    main()
