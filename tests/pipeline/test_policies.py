"""Which policies are in force when the sites' XML differs."""

import contextlib

from mqtwin.monitor.check import check
from mqtwin.sandbox.layout import GROUP, SITES
from tests.rig.stock import with_elements, with_policies
from tests.rig.waiting import eventually

MADE_IN_JAVA = """<destinationPolicy>
  <bean xmlns="http://www.springframework.org/schema/beans" class="OwnPolicies"
        factory-method="pageSizeOf">
    <constructor-arg value="{queue}"/><constructor-arg value="555"/>
  </bean>
</destinationPolicy>"""


def restart(pair, site):
    pair.kill(site)
    pair.start(site)


def about_settings(pair):
    found = check(pair.settings, GROUP)
    return {each.subject.split()[-1]: each for each in found if "settings of" in each.subject}


def test_a_rolling_edit_puts_the_new_policy_in_force(pair, jms, queue):
    def edit(xml):
        return with_policies(xml, f'<policyEntry queue="{queue}" maxPageSize="444"/>')

    def page_size():
        return jms.administer(pair.process(), queue, "MaxPageSize")

    jms.send(pair.url(), queue, 1)
    pair.wait()
    with contextlib.ExitStack() as stack:
        stack.callback(pair.kill, *SITES)
        stack.enter_context(pair.editing(pair.standby, "activemq.xml", edit))
        restart(pair, pair.standby)
        assert "it was edited last" in about_settings(pair)[pair.standby].text

        pair.switch_over()
        assert page_size() == 444
        assert f"it uses those of {pair.primary}" in about_settings(pair)[pair.standby].text

        stack.enter_context(pair.editing(pair.standby, "activemq.xml", edit))
        restart(pair, pair.standby)
        assert [each.level for each in about_settings(pair).values()] == ["ok"]
        assert page_size() == 444


def test_a_site_that_lacks_a_class_is_named_and_leaves_the_groups_policies_alone(pair, jms, queue):
    def edit(xml):
        return with_elements(xml, MADE_IN_JAVA.format(queue=queue))

    def with_own_code(options):
        return f'{options}"-javaagent:{jms.agent}"\n'

    def problems():
        return " ".join(pair.status()[1]["problems"])

    first, second = pair.primary, pair.standby
    lack = f"site {second} cannot use the group's policies, as it lacks the class OwnPolicies$Own"
    with contextlib.ExitStack() as stack:
        stack.callback(pair.kill, *SITES)
        stack.enter_context(pair.editing(first, "jvm.options", with_own_code))
        with pair.editing(first, "activemq.xml", edit):
            restart(pair, first)
        jms.send(pair.url(), queue, 1)
        pair.wait()
        assert about_settings(pair)[second].level == "failed"

        pair.switch_over()
        assert jms.administer(pair.process(), queue, "MaxPageSize") == 200
        assert lack in problems()

        stack.enter_context(pair.editing(second, "jvm.options", with_own_code))
        restart(pair, second)
        eventually(lambda: pair.state(second).serving)
        assert jms.administer(pair.process(), queue, "MaxPageSize") == 555
        assert "policies" not in problems()

        restart(pair, first)  # on its former XML, which is one more edit
        pair.switch_over()
        assert jms.administer(pair.process(), queue, "MaxPageSize") == 200
        pair.wait()
