"""A teacher with another vocabulary, on four devices."""

from tests.jobs.teaching.test_students import (
    test_a_roberta_without_a_head_is_fine_tuned_and_teaches_a_bert_to_tag,  # noqa: F401
)
