"""A promoted site lets its users read no more than its own XML allows."""

from tests.rig.stock import with_elements

OTHER_POLICY = """<destinationPolicy><policyMap><policyEntries>
    <policyEntry queue=">" maxPageSize="333"/>
  </policyEntries></policyMap></destinationPolicy>"""
RIGHTS = """<plugins>
<simpleAuthenticationPlugin><users>
  <authenticationUser username="clerk" password="word" groups="clerks"/>
</users></simpleAuthenticationPlugin>
<authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry queue="{name}.notices" read="clerks" write="clerks" admin="clerks"/>
  <authorizationEntry queue="{name}.salaries" read="payroll" write="payroll" admin="payroll"/>
  <authorizationEntry topic="ActiveMQ.Advisory.>" read="clerks" write="clerks" admin="clerks"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin>"""


def test_inherited_policies_leave_a_wildcard_consumer_only_what_it_may_read(pair, jms, queue):
    def guarded(xml):
        return with_elements(xml, OTHER_POLICY).replace("<plugins>", RIGHTS.format(name=queue))

    notices = jms.send(pair.url(), f"{queue}.notices", 1)
    jms.send(pair.url(), f"{queue}.salaries", 1)
    with pair.editing(pair.standby, "activemq.xml", guarded):
        pair.kill(pair.standby)
        pair.start(pair.standby)
    try:
        pair.switch_over()
        jms.expect_rest(notices, f"{pair.url()}?jms.userName=clerk&jms.password=word", f"{queue}.*")
    finally:
        pair.kill(pair.primary)
