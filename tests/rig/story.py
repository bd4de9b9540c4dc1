"""Tests in two halves, which share the one failover of their module.

A story is a generator. Its first half works on the primary; after its `yield`, the standby has been
promoted. It gets the pair, the JMS driver, and a name for its own destinations.
"""

import uuid


class Stories:
    def __init__(self):
        self._unbegun = []
        self._begun = {}

    def __call__(self, story):
        def test(after_failover):
            begun = self._begun[story]
            if isinstance(begun, BaseException):
                raise begun
            assert next(begun, "ended") == "ended"

        self._unbegun.append(story)
        return test

    def begin(self, pair, jms, selected):
        for story in (each for each in self._unbegun if each.__name__ in selected):
            self._begun[story] = story(pair, jms, f"s{uuid.uuid4().hex[:8]}")
            try:
                next(self._begun[story])
            except Exception as failure:
                self._begun[story] = failure
