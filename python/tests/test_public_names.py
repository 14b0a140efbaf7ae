"""Users' scripts call these, so a name or a parameter is added here, and never changed or removed."""

import inspect

import tutti


def test_every_public_name_takes_what_it_has_taken():
    calls = {
        "summary": [{}, {"group": None}],
        "host_group": [{}],
        "island_group": [{}],
        "get_include": [{}],
        "group_from_store": [{"store": None, "rank": 0, "world_size": 1, "timeout": None}],
        "ParameterAverager": [{"island": 1, "host": 2, "world": 4, "warmup_steps": 0}, {"model": None}],
    }
    assert sorted(tutti.__all__) == sorted(calls)
    for name, ways in calls.items():
        for arguments in ways:
            inspect.signature(getattr(tutti, name)).bind(**arguments)
    for method in (tutti.ParameterAverager.average_parameters, tutti.ParameterAverager.average_over_world):
        inspect.signature(method).bind(None, params=[])
    inspect.signature(tutti.ParameterAverager.average_parameters).bind(None, params=[], samples=1)
    inspect.signature(tutti.ParameterAverager.finish_epoch).bind(None, params=[])
    inspect.signature(tutti.ParameterAverager.state_dict).bind(None)
    inspect.signature(tutti.ParameterAverager.load_state_dict).bind(None, state={})
