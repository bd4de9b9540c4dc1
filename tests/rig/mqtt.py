"""An MQTT client of a furnished pair."""

import contextlib
import queue

import paho.mqtt.client as mqtt


@contextlib.contextmanager
def mqtt_session(pair, name, site=None):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, name, clean_session=False)
    inbox = queue.SimpleQueue()
    client.on_message = lambda _, __, message: inbox.put(message.payload)
    client.on_subscribe = lambda *_: inbox.put("subscribed")
    client.connect("127.0.0.1", pair.ports[site or pair.primary]["mqtt"])
    client.loop_start()
    yield client, inbox
    client.disconnect()
    client.loop_stop()
