<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Names the jars that the tests run. Nothing is built with Maven. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lough</groupId>
  <artifactId>paimon-reader</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <paimon.version>2.1.0</paimon.version>
    <hadoop.version>3.3.6</hadoop.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.paimon</groupId>
      <artifactId>paimon-bundle</artifactId>
      <version>${paimon.version}</version>
    </dependency>
    <!-- Paimon needs Hadoop's classes, even for a local folder. -->
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-api</artifactId>
      <version>${hadoop.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-client-runtime</artifactId>
      <version>${hadoop.version}</version>
    </dependency>
  </dependencies>
</project>
