<?xml version="1.0" encoding="UTF-8"?>
<!-- For IDEs and Maven builds. mqtwin itself compiles these sources with javac alone. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>io.mqtwin</groupId>
  <artifactId>mqtwin-plugin</artifactId>
  <version>0.1.0</version>

  <properties>
    <maven.compiler.source>11</maven.compiler.source>
    <maven.compiler.target>11</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.activemq</groupId>
      <artifactId>activemq-kahadb-store</artifactId>
      <version>6.3.3</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>
</project>
