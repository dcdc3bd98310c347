"""captum's attributions, over the same items of evidence and for the same log-odds as our own."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from captum.attr import FeatureAblation, IntegratedGradients

from evidencekit.cases import Case, Statements
from evidencekit.llm.calibration import Calibration
from evidencekit.llm.scoring import Reasoner
from evidencekit.tables.encoder import Encoder

_STEPS, _TOKENS_AT_ONCE = 8, 1024


def captum_ablation(
    case: Case, answer: int, encoder: Encoder, log_odds: Callable[[Sequence[Statements]], np.ndarray]
) -> np.ndarray:
    def scored(kept: torch.Tensor) -> torch.Tensor:
        ablated = ([item for item, keep in zip(case.evidence, row, strict=True) if not keep] for row in kept.tolist())
        return torch.from_numpy(log_odds([encoder.ablated(case, items) for items in ablated])[:, answer])

    present = torch.ones(1, len(case.evidence), dtype=torch.float64)
    return FeatureAblation(scored).attribute(present, perturbations_per_eval=len(case.evidence))[0].numpy()


def integrated_gradients(case: Case, answer: int, reasoner: Reasoner, calibration: Calibration) -> np.ndarray:
    """From a prompt in which every token of evidence has the vocabulary's mean embedding. An item sums its tokens."""
    model, [prompt] = reasoner.model.requires_grad_(False), reasoner.tokenizer.encode([case.statements])
    embed = model.get_input_embeddings()
    embedded = embed(torch.tensor([prompt.ids], device=model.device))
    baseline, mean = embedded.clone(), embed(torch.arange(0, embed.num_embeddings, 16, device=model.device)).mean(dim=0)
    for start, end in prompt.spans:
        baseline[0, start:end] = mean
    others = torch.arange(len(calibration.bias), device=model.device) != answer

    def log_odds(embeddings: torch.Tensor) -> torch.Tensor:
        # Only the last position goes through the head.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: hidden[0][:, -1:]):
            logits = model(inputs_embeds=embeddings.to(model.dtype), use_cache=False).logits[:, 0]
        scores = calibration.scale * logits[:, reasoner.tokenizer.codes].float() + logits.new_tensor(calibration.bias)
        return scores[:, answer] - scores[:, others].logsumexp(dim=1)

    by_token = IntegratedGradients(log_odds).attribute(
        embedded, baseline, n_steps=_STEPS, internal_batch_size=max(1, _TOKENS_AT_ONCE // len(prompt.ids))
    )
    sums = [float(by_token[0, start:end].sum()) for start, end in prompt.spans]
    return np.array(sums + [0.0] * (len(case.evidence) - len(sums)))
