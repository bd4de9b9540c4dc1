/**
 * The message store on the tables of ActiveMQ's {@code jdbcPersistenceAdapter}, for PostgreSQL,
 * MySQL and MariaDB. {@link io.mqtwin.plugin.jdbc.JdbcStore} is the place to start.
 *
 * <p>This package may import only {@code format}, {@code internals} and {@code store}.
 */
package io.mqtwin.plugin.jdbc;
