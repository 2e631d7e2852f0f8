package interop

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"testing"
	"time"

	hole "github.com/michaelklishin/rabbit-hole/v3"
	amqp "github.com/rabbitmq/amqp091-go"
)

// These stories take rabbit-hole, on which the Terraform provider is built, to the API at HTTP_URL.

func TestManagementOfTheBroker(t *testing.T) {
	api := manage(t)
	overview := must(api.Overview())

	node := must(api.GetNode(overview.Node))
	equal(t, node.IsRunning && node.MemUsed > 0, true)
	equal(t, len(must(api.ListNodes())), 1)
	equal(t, must(api.Whoami()).Tags, hole.UserTags{"administrator"})
	equal(t, len(must(api.ListFeatureFlags())) > 0, true)
	equal(t, must(api.HealthCheckAlarms()).Status, "ok")
	port := must(api.ProtocolPorts())["amqp"]
	equal(t, must(api.HealthCheckPortListener(uint(port))).Status, "ok")
	equal(t, must(api.HealthCheckPortListener(1)).Missing, 1)
}

func TestManagementOfAccess(t *testing.T) {
	api := manage(t)
	vhost, user := api.vhost, api.vhost

	must(api.PutUser(user, hole.UserSettings{
		PasswordHash:     hole.Base64EncodedSaltedPasswordHashSHA512("clover"),
		HashingAlgorithm: hole.HashingAlgorithmSHA512,
		Tags:             hole.UserTags{"monitoring", "policymaker"},
	}))
	must(api.UpdatePermissionsIn(vhost, user, hole.Permissions{Read: "^jobs"}))
	must(api.UpdateTopicPermissionsIn(vhost, user, hole.TopicPermissions{Exchange: "events", Write: "^a"}))
	must(api.PutVhostLimits(vhost, hole.VhostLimitsValues{"max-queues": 9}))
	must(api.PutUserLimits(user, hole.UserLimitsValues{"max-channels": 3}))

	equal(t, must(must(hole.NewClient(api.Endpoint, user, "clover")).Whoami()).Name, user)
	equal(t, must(api.GetUser(user)).Tags, hole.UserTags{"monitoring", "policymaker"})
	equal(t, must(api.GetVhost(vhost)).Description, "A test")
	equal(t, must(api.GetPermissionsIn(vhost, user)).Read, "^jobs")
	equal(t, must(api.GetTopicPermissionsIn(vhost, user))[0].Write, "^a")
	equal(t, must(api.GetVhostLimits(vhost))[0].Value["max-queues"], 9)
	equal(t, must(api.GetUserLimits(user))[0].Value["max-channels"], 3)

	must(api.DeleteUser(user))
	_, err := api.GetUser(user)
	equal(t, err.(hole.ErrorResponse).StatusCode, http.StatusNotFound)
}

// Terraform reads back what it declared, and plans a change wherever the two differ.
func TestManagementOfTopology(t *testing.T) {
	api := manage(t)
	vhost := api.vhost
	arguments := map[string]any{"x-queue-type": "quorum", "x-max-length": 5.0}
	policy := hole.Policy{
		Vhost: vhost, Name: "rule", Pattern: "^jobs", ApplyTo: "queues", Priority: 2,
		Definition: hole.PolicyDefinition{"message-ttl": 60000.0},
	}
	binding := hole.BindingInfo{
		Vhost: vhost, Source: "events", Destination: "jobs", DestinationType: "queue",
		RoutingKey: "job.#", Arguments: map[string]any{"colour": "red"},
	}

	must(api.DeclareExchange(vhost, "events", hole.ExchangeSettings{Type: "topic", Durable: true}))
	must(api.DeclareQueue(vhost, "jobs", hole.QueueSettings{Durable: true, Arguments: arguments}))
	must(api.DeclareQueue(vhost, "log", hole.QueueSettings{Durable: true, Type: "stream"}))
	must(api.PutPolicy(vhost, "rule", policy))
	location := must(api.DeclareBinding(vhost, binding)).Header.Get("Location")
	binding.PropertiesKey = must(url.PathUnescape(path.Base(location)))
	definitions := must(api.ListVhostDefinitions(vhost))
	must(api.DeleteQueue(vhost, "jobs"))
	must(api.UploadVhostDefinitions(definitions, vhost))

	equal(t, must(api.GetExchange(vhost, "events")).Type, "topic")
	equal(t, must(api.GetQueue(vhost, "jobs")).Arguments, arguments)
	equal(t, must(api.GetQueue(vhost, "log")).Type, "stream")
	equal(t, *must(api.GetPolicy(vhost, "rule")), policy)
	equal(t, must(api.ListQueueBindingsBetween(vhost, "events", "jobs")), []hole.BindingInfo{binding})
	equal(t, must(api.DeleteBinding(vhost, binding)).StatusCode, http.StatusNoContent)
	must(api.ListExchanges())
	must(api.ListDefinitions())
}

func TestManagementOfClients(t *testing.T) {
	api := manage(t)
	vhost := api.vhost
	connection := must(amqp.DialConfig(os.Getenv("AMQP_URL"), amqp.Config{Vhost: vhost}))
	closed := connection.NotifyClose(make(chan *amqp.Error, 1))
	worker := peer{must(connection.Channel()), t}
	queue := worker.privateQueue()
	message := hole.PublishOptions{
		RoutingKey: queue, Payload: "dig", PayloadEncoding: "string",
		Properties: map[string]any{"priority": 1},
	}

	equal(t, must(api.PublishToExchange(vhost, "amq.default", message)).Routed, true)
	equal(t, string(next(t, worker.consume(queue, manualAck)).Body), "dig")

	eventually(t, func() bool {
		page := must(api.PagedListQueuesWithParametersIn(vhost, url.Values{"page": {"1"}}))
		return page.Items[0].MessagesUnacknowledged == 1 && len(must(api.ListConsumersIn(vhost))) == 1 &&
			slices.ContainsFunc(must(api.ListChannels()), func(channel hole.ChannelInfo) bool {
				return channel.Vhost == vhost && channel.UnacknowledgedMessageCount == 1
			})
	})
	owner := must(api.GetQueue(vhost, queue)).OwnerPidDetails.Name
	equal(t, must(api.GetConnection(owner)).Vhost, vhost)
	must(api.CloseConnection(owner))
	equal(t, next(t, closed).Code, amqp.ConnectionForced)
}

// An operator has a vhost of its own for the length of a test.
type operator struct {
	*hole.Client
	vhost string
}

func manage(t *testing.T) operator {
	api := operator{must(hole.NewClient(os.Getenv("HTTP_URL"), "guest", "guest")), rand.Text()}
	api.SetTimeout(patience)
	must(api.PutVhost(api.vhost, hole.VhostSettings{Description: "A test"}))
	t.Cleanup(func() { must(api.DeleteVhost(api.vhost)) })
	return api
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
