import pickle

import pytest

from crewmaster_http import provider_error


def classified(status, error, **headers):
    return provider_error({"error": error}, "here", status, headers)


@pytest.mark.parametrize(
    ("status", "error", "reason"),
    [
        (None, {"code": "context_length_exceeded"}, "prompt_too_long"),
        (413, "<html>", "prompt_too_long"),
        (429, {"message": "Request too large for m on tokens per min"}, "prompt_too_long"),
        (400, {"code": "content_filter", "param": "prompt"}, "filtered"),
        (400, {"code": "image_content_policy_violation"}, "filtered"),
        (400, {"message": "Output blocked by content filtering policy"}, "filtered"),
        (400, {"code": "image_parse_error"}, "invalid_input"),
        (400, {"message": "Could not process image"}, "invalid_input"),
        (500, {"message": "image input is not supported"}, "invalid_input"),
        (400, {"code": "model_not_found", "message": "Invalid image-model"}, None),
        (400, {"message": "Invalid schema for function 'f': 'image_url'"}, None),
        (400, {"message": "API key not valid."}, None),
        (404, {"message": "The model `phi-4-multimodal` does not exist."}, None),
        (404, {"message": 'model "multimodal" not found, try pulling it first'}, None),
        (400, {"message": "phi-4-multimodal-instruct takes no seed"}, None),
        (400, {"message": "m is not a multimodal model"}, "invalid_input"),
        (401, {"code": "invalid_api_key"}, None),
        (400, {"message": "Your credit balance is too low"}, None),
        (402, {}, None),
        (429, {"code": "credit_balance_exhausted"}, None),
        (429, {"code": "project_spend_limit_exceeded"}, None),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, None),
    ],
)
def test_a_lasting_error_has_a_reason_only_if_it_is_this_requests_fault(status, error, reason):
    found = classified(status, error)
    assert (found.retryable, found.reason) == (False, reason)


def test_pacing_has_its_wait_even_from_inside_a_list():
    details = [{"@type": "QuotaFailure"}, {"@type": "RetryInfo", "retryDelay": "7.5s"}]
    said = "Quota exceeded for input token count per minute"
    found = provider_error([{"error": {"code": 429, "message": said, "details": details}}], "here")
    assert (found.status, found.retryable, found.retry_after, found.reason) == (
        429,
        True,
        7.5,
        None,
    )
    assert said in str(found)


@pytest.mark.parametrize(("status", "header"), [(400, "true"), (503, "false")])
def test_the_server_may_say_whether_to_retry(status, header):
    assert classified(status, {}, **{"x-should-retry": header}).retryable is (header == "true")


@pytest.mark.parametrize("body", [None, "", [], [None], 7, {"error": []}, {"detail": [{}]}])
def test_a_body_of_any_shape_is_an_error_that_can_be_pickled(body):
    found = pickle.loads(pickle.dumps(provider_error(body, "here", 502)))
    assert (found.status, found.retryable) == (502, True)
    assert str(found).startswith("here answered 502: ")


def test_the_users_words_in_a_validation_error_are_not_taken_for_the_providers():
    detail = [{"type": "missing", "loc": ["body", "x"], "input": "the prompt is too long"}]
    for said in (detail, str(detail)):
        assert classified(400, {"message": said}).reason is None
