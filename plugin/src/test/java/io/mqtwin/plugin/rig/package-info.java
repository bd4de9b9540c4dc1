/**
 * What the plugin's tests share: an in-memory store that can crash at any write, random workloads,
 * and a stand-in for Kafka.
 */
package io.mqtwin.plugin.rig;
