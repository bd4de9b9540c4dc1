"""The ports that a sandbox chooses."""

from mqtwin.sandbox import layout


def test_a_port_that_was_just_given_out_is_not_given_again(monkeypatch):
    monkeypatch.setattr(layout, "PORTS", layout.PORTS[:500])

    given = [port for _ in range(50) for port in layout.free_ports(3)]

    assert len(set(given)) == 150
