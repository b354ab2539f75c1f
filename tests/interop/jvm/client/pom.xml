<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Names the jars that the tests run; they pass the release. Nothing is built with Maven. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lough</groupId>
  <artifactId>kafka-client</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>${release}</version>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.13.1</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
