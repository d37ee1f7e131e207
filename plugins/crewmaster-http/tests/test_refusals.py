import uuid

import pytest

from crewmaster.errors import DriverError
from crewmaster_http import Refusals, provider_error

HINTS = {"temperature": 0.5, "top_p": 0.9, "seed": 1, "stop": ["x"], "max_tokens": 9, "top_k": 3}


@pytest.fixture
def call():
    """Makes a call through a new driver, and gives each request's hints and what was dropped."""
    address = uuid.uuid4().hex

    def make(refuse, hints=HINTS, status=400):
        parts, sent = Refusals(address).for_call("m"), []
        while True:
            sent.append(parts.keep_hints(hints))
            if not (said := refuse(sent[-1])):
                return sent, parts.accept()
            if not parts.give_up(provider_error({"message": said}, address, status)):
                return sent, None

    return make


def refusing(name, said):
    return lambda hints: said if name in hints else None


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("top_p", "Unsupported parameter: 'top_p' is not supported with this model."),
        ("seed", 'Unknown name "seed": Cannot find field.'),
        ("stop", "Unsupported parameter: 'stop' is not supported with this model."),
        ("max_tokens", "max_tokens is too large: 9. This model supports at most 8."),
    ],
)
@pytest.mark.parametrize("status", [400, 422])
def test_only_the_named_part_goes_and_other_drivers_know_it(call, caplog, name, said, status):
    rest = {key: value for key, value in HINTS.items() if key != name}
    assert call(refusing(name, said), status=status) == ([HINTS, rest], [name])
    assert call(refusing(name, said)) == ([rest], [name])
    assert caplog.text.count(f"refused '{name}'") == 1


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "Unknown parameter: 'top_k'."),
        (400, "logprobs is not supported."),
        (400, "We had to stop."),
        (400, "The maximum context length is 5, and max_tokens is 9."),
        (400, "Invalid 'max_tokens': integer below minimum value."),
        (401, "temperature"),
        (500, "temperature"),
    ],
)
def test_other_errors_are_final_after_one_request(call, status, said):
    assert call(lambda _: said, status=status) == ([HINTS], None)


def test_a_server_that_refuses_everything_ends_the_call_and_teaches_nothing(call, caplog):
    sent, dropped = call(lambda _: " ".join(f"'{name}'" for name in HINTS))
    assert (len(sent), sent[-1], dropped) == (6, {"top_k": 3}, None)
    assert call(lambda _: None) == ([HINTS], [])
    assert not caplog.text


def test_a_refused_value_does_not_cost_other_calls_their_own(call):
    def refuse(hints):
        return hints.get("temperature", 0) > 2 and "Invalid 'temperature': above maximum value."

    assert call(refuse, {"temperature": 9}) == ([{"temperature": 9}, {}], ["temperature"])
    assert call(refuse, {"temperature": 9}) == ([{}], ["temperature"])
    assert call(refuse, {"temperature": 1}) == ([{"temperature": 1}], [])


def test_a_model_that_takes_only_the_default_is_sent_no_other_value(call):
    said = "Unsupported value: 'temperature' does not support 0. Only the default (1) is supported."
    call(refusing("temperature", said), {"temperature": 0})
    assert call(lambda _: None, {"temperature": 0.7}) == ([{}], ["temperature"])


def test_an_error_that_no_provider_sent_teaches_nothing():
    parts = Refusals("here").for_call("m")
    parts.keep_hints(HINTS)
    assert not parts.give_up(DriverError("temperature", status=400))
