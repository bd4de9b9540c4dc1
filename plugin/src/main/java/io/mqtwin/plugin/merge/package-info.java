/**
 * Changes that mqtwin's commands make on an open primary: merging an old primary's stranded commits
 * at a rejoin, and restoring messages from the history.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code gate}.
 */
package io.mqtwin.plugin.merge;
