"""Broker XML with what real brokers have: policies, virtual destinations, more protocols."""

import contextlib

from mqtwin.sandbox.layout import SITES, free_ports
from tests.rig.stock import with_elements, with_plugins

POLICIES = """
<destinationPolicy><policyMap><policyEntries>
  <policyEntry queue="tuned.>,also.tuned" maxPageSize="333"/>
  <policyEntry topic="recalled.>">
    <subscriptionRecoveryPolicy><lastImageSubscriptionRecoveryPolicy/></subscriptionRecoveryPolicy>
  </policyEntry>
  <policyEntry queue="changed.>" maxPageSize="333"/>
  <policyEntry queue="ranked.>" prioritizedMessages="true" useCache="false"
               expireMessagesPeriod="0"/>
  <policyEntry queue="dying.>" expireMessagesPeriod="500">
    <deadLetterStrategy><individualDeadLetterStrategy queuePrefix="DLQ."/></deadLetterStrategy>
  </policyEntry>
</policyEntries></policyMap></destinationPolicy>"""
INTERCEPTORS = """
<destinationInterceptors>
  <virtualDestinationInterceptor><virtualDestinations>
    <virtualTopic name="VirtualTopic.>"/>
    <compositeQueue name="split.both"><forwardTo>
      <queue physicalName="split.both.a"/><queue physicalName="split.both.b"/>
    </forwardTo></compositeQueue>{more}
  </virtualDestinations></virtualDestinationInterceptor>{mirror}
</destinationInterceptors>"""
ONLY_ON_THE_PRIMARY = {
    "more": """<compositeQueue name="split.one"><forwardTo><queue physicalName="split.one.a"/>
      <filteredDestination selector="n = 1" queue="split.one.b"/></forwardTo></compositeQueue>""",
    "mirror": '<mirroredQueue prefix="Mirror." copyMessage="true"/>',
}
REDELIVERY = """
<redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap><redeliveryPolicyEntries>
  <redeliveryPolicy queue="dying.retried.>" maximumRedeliveries="2" initialRedeliveryDelay="1100"
                    redeliveryDelay="1100"/>
</redeliveryPolicyEntries></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>"""


def with_connectors(xml, ports):
    connectors = "".join(
        f'<transportConnector name="{name}" uri="{name}://127.0.0.1:{port}"/>'
        for name, port in ports.items()
    )
    return xml.replace("<transportConnectors>", f"<transportConnectors>{connectors}")


def furnish(xml, is_primary):
    extra = ONLY_ON_THE_PRIMARY if is_primary else {"more": "", "mirror": ""}
    elements = INTERCEPTORS.format(**extra) + POLICIES * is_primary
    return with_plugins(with_elements(xml, elements), before=REDELIVERY)


@contextlib.contextmanager
def furnished(pair, furnish=furnish):
    """Restart both sites with other XML. `pair.ports` has each one's other protocols."""
    numbers = iter(free_ports(4))
    pair.ports = {site: {"amqp": next(numbers), "mqtt": next(numbers)} for site in SITES}
    with contextlib.ExitStack() as stack:
        for site in SITES:

            def edit(xml, site=site):
                return with_connectors(furnish(xml, site == pair.primary), pair.ports[site])

            stack.enter_context(pair.editing(site, "activemq.xml", edit))
        stack.callback(pair.kill, *SITES)
        pair.kill(*SITES)
        pair.start(*SITES)
        yield
