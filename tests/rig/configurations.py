"""Seeded combinations of ActiveMQ's policies, destination interceptors and stock plugins."""

import random

from tests.rig.stock import with_elements, with_plugins, with_policies

QUEUE_ATTRIBUTES = [
    'useCache="false"',
    'persistJMSRedelivered="true"',
    'maxPageSize="300"',
    'reduceMemoryFootprint="true"',
    'optimizedDispatch="true"',
    'lazyDispatch="true"',
    'strictOrderDispatch="true"',
    'enableAudit="false"',
    'advisoryForDelivery="true"',
]
QUEUE_ELEMENTS = {
    "deadLetterStrategy": [
        '<individualDeadLetterStrategy queuePrefix="DLQ."/>',
        '<sharedDeadLetterStrategy expiration="86400000"/>',
        "<discarding/>",
    ],
    "pendingQueuePolicy": ["<vmQueueCursor/>", "<fileQueueCursor/>"],
    "slowConsumerStrategy": ["<abortSlowAckConsumerStrategy/>", "<abortSlowConsumerStrategy/>"],
    "messageInterceptorStrategy": [
        '<headerMessageInterceptorStrategy forceExpiration="true"'
        ' zeroExpirationOverride="9000000"/>',
        '<headerMessageInterceptorStrategy forceDeliveryMode="true" persistent="true"/>',
    ],
}
TOPIC_ATTRIBUTES = ['useCache="false"', 'reduceMemoryFootprint="true"', 'durableTopicPrefetch="5"']
TOPIC_ELEMENTS = {
    "dispatchPolicy": ["<strictOrderDispatchPolicy/>", "<roundRobinDispatchPolicy/>"],
    "pendingDurableSubscriberPolicy": ["<storeDurableSubscriberCursor/>", "<vmDurableCursor/>"],
}
VIRTUAL_TOPIC_ATTRIBUTES = [
    'selectorAware="true"',
    'concurrentSend="true"',
    'transactedSend="true"',
    'setOriginalDestination="false"',
]
COMPOSITES = """<compositeQueue name="d.split" {queue}><forwardTo>
  <queue physicalName="d.a"/><filteredDestination selector="n = 1" queue="d.b"/>
</forwardTo></compositeQueue>
<compositeTopic name="d.fan" {topic}><forwardTo>
  <queue physicalName="d.b"/><topic physicalName="d"/>
</forwardTo></compositeTopic>"""
PLUGINS = [
    '<virtualSelectorCacheBrokerPlugin persistFile="data/selectors" persistInterval="20"/>',
    '<timeStampingBrokerPlugin zeroExpirationOverride="8000000"/>',
    '<forcePersistencyModeBrokerPlugin persistenceFlag="true"/>',
    '<discardingDLQBrokerPlugin dropAll="true"/>',
    "<statisticsBrokerPlugin/>",
    '<destinationsPlugin location="data/destinations"/>',
    "<traceBrokerPathPlugin/>",
]


class Configuration:
    def __init__(self, seed):
        self.seed = seed
        self._chance = random.Random(f"{seed}.xml")
        self.policies = (
            self._entry('queue="d.>,Consumer.>"', QUEUE_ATTRIBUTES, QUEUE_ELEMENTS)
            + self._entry('topic="d"', TOPIC_ATTRIBUTES, TOPIC_ELEMENTS)
            + '<policyEntry queue="ranked.>" prioritizedMessages="true" useCache="false"/>'
        )
        composites = COMPOSITES.format(
            queue=self._some(['forwardOnly="false"']), topic=self._some(['concurrentSend="true"'])
        )
        self.interceptors = f"""<destinationInterceptors>
          <virtualDestinationInterceptor><virtualDestinations>
            <virtualTopic name="VirtualTopic.>" {self._some(VIRTUAL_TOPIC_ATTRIBUTES)}/>{composites}
          </virtualDestinations></virtualDestinationInterceptor>
          {self._some(['<mirroredQueue prefix="Mirror." copyMessage="true"/>'])}
        </destinationInterceptors>"""
        plugins = self._chance.sample(PLUGINS, 4)
        place = self._chance.randint(0, len(plugins))
        self.before, self.after = "".join(plugins[:place]), "".join(plugins[place:])

    def __str__(self):
        return "\n".join([self.policies, self.interceptors, self.before, "(mqtwin)", self.after])

    def furnish(self, xml, is_primary):
        """A standby gets only the plugins, and must inherit the rest."""
        if is_primary:
            xml = with_policies(with_elements(xml, self.interceptors), self.policies)
        return with_plugins(xml, self.before, self.after)

    def _some(self, choices):
        return " ".join(each for each in choices if self._chance.random() < 0.5)

    def _entry(self, destinations, attributes, elements):
        chosen = [
            f"<{name}>{self._chance.choice(each)}</{name}>" for name, each in elements.items()
        ]
        opening = f"<policyEntry {destinations} {self._some(attributes)}>"
        return f"{opening}{self._some(chosen)}</policyEntry>"
