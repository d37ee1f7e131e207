import pytest

from crewmaster.execution.runtime import Citation, RuntimeResponse, TokenLogprob
from crewmaster_http import ThinkTags


@pytest.mark.parametrize(
    ("whole", "stop", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\nYes </think>", "stop", "a < b", "Yes </think>"),
        ("<think>only</think>", "stop", "only", ""),
        ("<think>cut", "length", "cut", ""),
        ("<think>never closed", "stop", "", "<think>never closed"),
        (" <thin", "stop", "", " <thin"),
        ("<b>Use <think>x</think></b>", "stop", "", "<b>Use <think>x</think></b>"),
        ("  ", "stop", "", "  "),
    ],
)
def test_a_stream_agrees_with_the_whole_reply_however_it_is_split(whole, stop, reasoning, text):
    for size in range(1, len(whole) + 1):
        tags, starts = ThinkTags(), range(0, len(whole), size)
        deltas = [delta for start in starts for delta in tags.feed(whole[start : start + size])]
        response, rest = tags.finish(RuntimeResponse(text=whole, stop_reason=stop))
        assert (response.reasoning, response.text) == (reasoning, text)
        assert "".join(piece for kind, piece in deltas + rest if kind == "text_delta") == text
        if reasoning:
            assert "".join(piece for kind, piece in deltas if kind != "text_delta") == reasoning


def test_citations_and_logprobs_follow_the_answer():
    tokens = [TokenLogprob(token, -1) for token in ("<think>", "a", "</think>", "Y", "es")]
    given = RuntimeResponse(
        text="<think>a</think>Yes", logprobs=tokens, citations=[Citation(start=16, end=19)]
    )
    response, _ = ThinkTags().finish(given)
    assert (response.logprobs, response.citations) == (tokens[3:], [Citation(start=0, end=3)])
