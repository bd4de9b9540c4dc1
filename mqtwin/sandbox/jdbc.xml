      <jdbcPersistenceAdapter dataSource="#database" $locking>$elements
      </jdbcPersistenceAdapter>
