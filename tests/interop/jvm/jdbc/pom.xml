<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Names the jars that the tests run; they pass the release. Nothing is built with Maven. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lough</groupId>
  <artifactId>jdbc</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>flight-sql-jdbc-driver</artifactId>
      <version>${release}</version>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.13.1</version>
    </dependency>
  </dependencies>
</project>
