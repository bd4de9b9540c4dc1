/**
 * mqtwin's broker plugin. This package holds the entry points: {@link
 * io.mqtwin.plugin.ReplicationPlugin}, which {@code activemq.xml} names and which connects all the
 * parts, and the checks that a broker can run the plugin.
 *
 * <p>This package may import every other, and no other may import it. Each of the others may import
 * only those before it in this list, which {@code scripts/lint} reads and enforces:
 *
 * <ol>
 *   <li>{@code format}: events, frames and requests as bytes
 *   <li>{@code internals}: ActiveMQ's private members
 *   <li>{@code store}: the interfaces to a broker's stores
 *   <li>{@code kahadb}: those interfaces on KahaDB, in {@code org.apache.activemq.store.kahadb}
 *   <li>{@code jdbc}: the message store on PostgreSQL, MySQL and MariaDB
 *   <li>{@code site}: a site's state, its commits and its outbox
 *   <li>{@code lease}: a primary's right to serve
 *   <li>{@code relay}: a closed site's client ports, led to the primary
 *   <li>{@code apply}: a standby's writes
 *   <li>{@code scheduler}: scheduled messages
 *   <li>{@code intercept}: a primary's writes, turned into events
 *   <li>{@code bridge}: messages that cross a network bridge
 *   <li>{@code mirror}: policies, and state that is only in memory
 *   <li>{@code gate}: what clients may do, and when
 *   <li>{@code merge}: recovery of stranded commits and past messages
 *   <li>{@code rehearsal}: a standby's trial start, in a process of its own
 *   <li>{@code control}: the port for mqtwin's jobs and commands
 * </ol>
 *
 * <p>A send passes through {@code gate}, {@code intercept} and {@code site} on the primary, and
 * leaves through {@code control} when capture fetches it. On a standby, replay hands it to {@code
 * control}, and {@code apply} stores it.
 */
package io.mqtwin.plugin;
