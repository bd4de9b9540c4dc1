package io.mqtwin.plugin.rig;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * A test that takes a {@code long} and is run once for each random seed. The seed is in the name of
 * the run, so a failure prints it. See {@link Workload#randomSeeds}.
 */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@ParameterizedTest(name = "random seed {0}")
@MethodSource("io.mqtwin.plugin.rig.Workload#randomSeeds")
public @interface RandomizedTest {}
