"""The JDK, the pinned jars, and the build of the plugin's jar."""
