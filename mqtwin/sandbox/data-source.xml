  <bean id="database" class="org.apache.commons.dbcp2.BasicDataSource" destroy-method="close">
    <property name="driverClassName" value="$driver"/>
    <property name="url" value=$url/>
    <property name="username" value="$user"/>
    <property name="password" value="$password"/>
  </bean>

