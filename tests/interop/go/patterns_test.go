// Package interop takes amqp091-go through the seven messaging patterns against the broker at
// AMQP_URL.
package interop

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const patience = 30 * time.Second

func TestHelloWorld(t *testing.T) {
	sender, receiver := open(t), open(t)
	queue := receiver.privateQueue()
	headers := amqp.Table{
		"count":  int64(3),
		"ratio":  0.5,
		"tags":   []any{"a", true, nil},
		"nested": amqp.Table{"raw": []byte{0, 255}},
	}

	sender.publish("", queue, amqp.Publishing{Body: []byte("Hello, hare!"), Headers: headers})

	message := next(t, receiver.consume(queue, autoAck))
	equal(t, string(message.Body), "Hello, hare!")
	equal(t, message.Headers, headers)
}

func TestWorkQueue(t *testing.T) {
	manager, slow, quick := open(t), open(t), open(t)
	queue := manager.durableQueue()
	for _, job := range []string{"dig", "sow", "water"} {
		manager.publish("", queue, persistent(job))
	}
	check(t, slow.Qos(1, 0, false))
	check(t, quick.Qos(1, 0, false))

	equal(t, string(next(t, slow.consume(queue, manualAck)).Body), "dig")
	jobs := quick.consume(queue, manualAck)
	work := func(name string, redelivered bool) {
		job := next(t, jobs)
		equal(t, string(job.Body), name)
		equal(t, job.Redelivered, redelivered)
		check(t, job.Ack(false))
	}
	work("sow", false)
	work("water", false)

	check(t, slow.Close())
	work("dig", true)
	check(t, quick.Close())
	equal(t, manager.deleteQueue(queue), 0)
}

func TestPublishSubscribe(t *testing.T) {
	forecasts := []string{"frost", "thaw"}
	equal(t, route(t, "fanout", [][]string{{""}, {""}}, forecasts), [][]string{forecasts, forecasts})
}

func TestRouting(t *testing.T) {
	bindings := [][]string{{"apple"}, {"apple", "pear"}}
	equal(t, route(t, "direct", bindings, []string{"apple", "nettle", "pear"}), bindings)
}

func TestTopics(t *testing.T) {
	keys := []string{"barn.heat", "barn.loft.heat", "field.heat", "field.rain", "barn"}
	equal(t, route(t, "topic", [][]string{{"barn.#"}, {"*.heat", "field.*"}}, keys), [][]string{
		{"barn.heat", "barn.loft.heat", "barn"},
		{"barn.heat", "field.heat", "field.rain"},
	})
}

func TestRPC(t *testing.T) {
	server, client := open(t), open(t)
	queue := server.privateQueue()
	requests := server.consume(queue, autoAck)

	for _, replyTo := range []string{client.privateQueue(), "amq.rabbitmq.reply-to"} {
		replies, id := client.consume(replyTo, autoAck), rand.Text()
		client.publish("", queue, amqp.Publishing{Body: []byte("hare"), ReplyTo: replyTo, CorrelationId: id})

		request := next(t, requests)
		answer := amqp.Publishing{Body: bytes.ToUpper(request.Body), CorrelationId: request.CorrelationId}
		server.publish("", request.ReplyTo, answer)

		reply := next(t, replies)
		equal(t, string(reply.Body), "HARE")
		equal(t, reply.CorrelationId, id)
	}
}

func TestPublisherConfirms(t *testing.T) {
	const orders = 1000
	publisher := open(t)
	queue := publisher.durableQueue()
	confirms := publisher.selectConfirms(orders)

	for order := range orders {
		publisher.publish("", queue, persistent(fmt.Sprint("order ", order)))
	}
	for order := range uint64(orders) {
		equal(t, next(t, confirms), amqp.Confirmation{DeliveryTag: order + 1, Ack: true})
	}
	equal(t, publisher.deleteQueue(queue), orders)

	const mandatory, immediate = true, false
	returns := publisher.NotifyReturn(make(chan amqp.Return, 1))
	check(t, publisher.Publish("", queue, mandatory, immediate, persistent("too late")))
	equal(t, next(t, returns).ReplyCode, amqp.NoRoute)
	equal(t, next(t, confirms).Ack, true)
}

// route binds a queue with each list of keys, publishes keys, and returns what each queue received.
func route(t *testing.T, kind string, bindings [][]string, keys []string) [][]string {
	const durable, autoDelete, internal = false, true, false
	publisher, subscriber, exchange := open(t), open(t), rand.Text()
	check(t, publisher.ExchangeDeclare(exchange, kind, durable, autoDelete, internal, false, nil))
	var queues []string
	for _, bindingKeys := range bindings {
		queue := subscriber.privateQueue()
		for _, key := range bindingKeys {
			check(t, subscriber.QueueBind(queue, key, exchange, false, nil))
		}
		queues = append(queues, queue)
	}

	confirms := publisher.selectConfirms(1)
	for _, key := range keys {
		publisher.publish(exchange, key, amqp.Publishing{Body: []byte(key)})
		equal(t, next(t, confirms).Ack, true)
	}

	var received [][]string
	for _, queue := range queues {
		received = append(received, subscriber.drain(queue))
	}
	return received
}

const autoAck, manualAck = true, false

// peer is a channel on a connection of its own. Its helpers fail the test on any error.
type peer struct {
	*amqp.Channel
	t *testing.T
}

func open(t *testing.T) peer {
	connection, err := amqp.Dial(os.Getenv("AMQP_URL"))
	check(t, err)
	t.Cleanup(func() { check(t, connection.Close()) })
	channel, err := connection.Channel()
	check(t, err)
	return peer{channel, t}
}

func (p peer) privateQueue() string {
	const durable, autoDelete, exclusive = false, false, true
	queue, err := p.QueueDeclare("", durable, autoDelete, exclusive, false, nil)
	check(p.t, err)
	return queue.Name
}

func (p peer) durableQueue() string {
	const durable, autoDelete, exclusive = true, false, false
	queue, err := p.QueueDeclare(rand.Text(), durable, autoDelete, exclusive, false, nil)
	check(p.t, err)
	return queue.Name
}

// deleteQueue returns how many messages the queue held.
func (p peer) deleteQueue(queue string) int {
	count, err := p.QueueDelete(queue, false, false, false)
	check(p.t, err)
	return count
}

func (p peer) selectConfirms(buffer int) <-chan amqp.Confirmation {
	check(p.t, p.Confirm(false))
	return p.NotifyPublish(make(chan amqp.Confirmation, buffer))
}

func (p peer) publish(exchange, key string, message amqp.Publishing) {
	check(p.t, p.Publish(exchange, key, false, false, message))
}

func (p peer) consume(queue string, autoAck bool) <-chan amqp.Delivery {
	deliveries, err := p.Consume(queue, "", autoAck, false, false, false, nil)
	check(p.t, err)
	return deliveries
}

func (p peer) drain(queue string) (bodies []string) {
	for {
		message, found, err := p.Get(queue, autoAck)
		check(p.t, err)
		if !found {
			return bodies
		}
		bodies = append(bodies, string(message.Body))
	}
}

func persistent(body string) amqp.Publishing {
	return amqp.Publishing{Body: []byte(body), DeliveryMode: amqp.Persistent}
}

func next[T any](t *testing.T, events <-chan T) (event T) {
	t.Helper()
	select {
	case event, isOpen := <-events:
		if isOpen {
			return event
		}
		t.Fatal("the channel was closed")
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return event
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}
