"""A RoBERTa's pre-training and its token head, run again on this back end."""

# ruff: noqa: F401

from tests.checkpoints.test_robertas import (
    roberta,
    test_a_roberta_is_pretrained_and_keeps_its_tokenizer,
)
