<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Names the jars that the comparison runs. Nothing is built with Maven. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lough</groupId>
  <artifactId>kafka-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.4.0</version>
    </dependency>
  </dependencies>
</project>
