"""Changes of primary inside the test's own process."""

from unittest import mock

from mqtwin.operations.failover import carry_out, plan
from mqtwin.protocol import failover_steps


def failover(settings, group, to, **options):
    return carry_out(settings, plan(settings, group, to, **options))


def carry_out_with_hook(settings, chosen, before_step):
    """Calls `before_step` between the choice of a step and its execution, except in a turn back."""
    decide = failover_steps.next_step

    def decide_and_call(intent, *rest):
        step = decide(intent, *rest)
        if step and not intent.turns_back:
            before_step(step)
        return step

    with mock.patch.object(failover_steps, "next_step", decide_and_call):
        return carry_out(settings, chosen)
