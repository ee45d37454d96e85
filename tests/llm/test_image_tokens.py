import pytest

from featurestore.llm.image_tokens import image_tokens, likely_image_tokens


@pytest.mark.parametrize(
    ("model", "width", "height", "tokens"),
    [
        ("gpt-4o", 112, 112, 255),
        ("gpt-4o", 513, 500, 425),
        ("gpt-4o-2024-08-06", 1024, 1024, 765),
        ("openai/gpt-4o", 2048, 4096, 1105),
        ("gpt-4o-mini", 112, 112, 8500),
    ],
)
def test_tiled_models_are_counted_exactly(model, width, height, tokens):
    assert image_tokens(model, width, height) == likely_image_tokens(model, width, height) == tokens


def test_an_unknown_model_gets_the_dearer_rule_and_a_larger_reserve():
    assert [likely_image_tokens("other", side, side) for side in (112, 1024)] == [255, 2520]
    assert [image_tokens("other", side, side) for side in (112, 1024)] == [1536, 2520]
