# JMS through Qpid JMS. Included by interop.mk.
#
#   make jms-activemq   the same stories against Debian's ActiveMQ (apt-get install activemq),
#                       which shows that they test JMS and not Leveret

jms_src := $(interop_src)/jms
jms_jars := $(interop_out)/jms-jars
jms_class := $(interop_out)/jms-classes/Stories.class
jms_run = $(interop_deadline) java -cp '$(jms_jars)/*:$(dir $(jms_class))' Stories $(ARGS)

ACTIVEMQ_HOME ?= /usr/share/activemq
activemq_jars := $(interop_out)/activemq-jars

.PHONY: interop-jms jms-activemq

interop-jms: $(jms_class)
	$(jms_run)

jms-activemq: $(jms_class) $(activemq_jars)/.installed
	java -cp '$(activemq_jars)/*:$(ACTIVEMQ_HOME)/lib/*:$(ACTIVEMQ_HOME)/lib/optional/activeio-core.jar' \
	  $(jms_src)/activemq/WithActiveMq.java $(jms_run)

lint-interop: $(jms_class)

$(jms_jars)/.installed: $(jms_src)/pom.xml
	$(fetch_jars)

$(activemq_jars)/.installed: $(jms_src)/activemq/pom.xml
	$(call fetch_jars,-DexcludeTransitive)

$(jms_class): $(wildcard $(jms_src)/*.java) $(jms_jars)/.installed
	javac -Xlint:all -Werror -cp '$(jms_jars)/*' -d $(@D) $(filter %.java,$^)
