# RabbitMQ's AMQP 1.0 client for Java, and rhea for Node.js. Included by interop.mk.

amqp10_src := $(interop_src)/amqp10
amqp10_jars := $(interop_out)/amqp10-jars
amqp10_class := $(interop_out)/amqp10-classes/Stories.class

.PHONY: interop-amqp10 interop-rhea

interop-amqp10: $(amqp10_class)
	$(interop_deadline) java -cp '$(amqp10_jars)/*:$(<D)' Stories

interop-rhea: $(interop_amqplib)
	cd $(interop_src)/node && $(interop_deadline) npm run --silent test-rhea

lint-interop: $(amqp10_class)

$(amqp10_jars)/.installed: $(amqp10_src)/pom.xml
	$(fetch_jars)

$(amqp10_class): $(amqp10_src)/Stories.java $(amqp10_jars)/.installed
	javac -Xlint:all,-classfile -Werror -cp '$(amqp10_jars)/*' -d $(@D) $<
