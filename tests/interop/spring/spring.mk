# Spring AMQP's listener containers and template. Included by interop.mk.

spring_src := $(interop_src)/spring
spring_jars := $(interop_out)/spring-jars
spring_class := $(interop_out)/spring-classes/Stories.class

.PHONY: interop-spring

interop-spring: $(spring_class)
	$(interop_deadline) java -Dorg.slf4j.simpleLogger.defaultLogLevel=error \
	  -cp '$(spring_jars)/*:$(<D)' Stories

lint-interop: $(spring_class)

$(spring_jars)/.installed: $(spring_src)/pom.xml
	$(fetch_jars)

$(spring_class): $(wildcard $(spring_src)/*.java) $(spring_jars)/.installed
	javac -Xlint:all -Werror -cp '$(spring_jars)/*' -d $(@D) $(filter %.java,$^)
