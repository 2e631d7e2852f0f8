//! Paging, filtering, sorting and choosing columns.

use super::kit::*;

/// Five queues, of which `ash` holds ten messages, `elm` two and `oak` one.
fn plant(broker: &Endpoint) -> Api {
    for (name, count) in [("oak", 1), ("ash", 10), ("yew", 0), ("elm", 2), ("elder", 0)] {
        broker.fill(name, vec!["a"; count]);
    }
    broker.api()
}

#[track_caller]
fn page(api: &Api, query: &str) -> Vec<String> {
    each(&api.read(&format!("queues/VHOST?{query}"))["items"], "name")
}

#[test]
fn pages_divide_the_list_in_order_of_name() {
    on_any_broker(|broker| {
        let api = plant(broker);
        assert_eq!(api.list("queues/VHOST", "name"), ["ash", "elder", "elm", "oak", "yew"]);

        assert_has(
            &api.read("queues/VHOST/?page=2&page_size=3"),
            json!({
                "page": 2, "page_size": 3, "page_count": 2, "item_count": 2, "filtered_count": 5,
                "total_count": 5, "items": [{"name": "oak"}, {"name": "yew"}],
            }),
        );
        assert_eq!(api.read("queues/VHOST?page=1")["page_size"], 100);
    });
}

#[test]
fn page_out_of_range_is_refused_unless_it_is_the_first_of_nothing() {
    on_any_broker(|broker| {
        let api = broker.api();
        assert_has(&api.read("queues/VHOST?page=1"), json!({"items": [], "total_count": 0}));

        plant(broker);
        let error =
            |query| api.get(&format!("queues/VHOST?{query}")).is(400).json()["error"].clone();
        assert_eq!(error("page=2"), "page_out_of_range");
        assert_eq!(error("page=18446744073709551615"), "page_out_of_range");
        for query in ["page=0", "page=1&page_size=0", "page=1&page_size=501"] {
            assert_eq!(error(query), "invalid_pagination_parameters");
        }
    });
}

#[test]
fn name_filters_as_text_or_as_a_pattern_in_any_case() {
    on_any_broker(|broker| {
        let api = plant(broker);
        assert_eq!(page(&api, "page=1&name=EL"), ["elder", "elm"]);
        assert_eq!(page(&api, "page=1&name=e.m"), NOTHING);
        assert_eq!(page(&api, "page=1&name=%5E(O%7Cy)&use_regex=true"), ["oak", "yew"]);
        assert_eq!(page(&api, "page=1&name=&use_regex=false").len(), 5);
        let counts = json!({"filtered_count": 2, "total_count": 5, "page_count": 2});
        assert_has(&api.read("queues/VHOST?page=1&page_size=1&name=el"), counts);
    });
}

#[test]
fn sort_orders_the_whole_list_before_it_is_paged() {
    on_any_broker(|broker| {
        let api = plant(broker);
        assert_eq!(page(&api, "page=1&page_size=2&sort=name&sort_reverse=true"), ["yew", "oak"]);
        eventually("the fullest come first", || {
            page(&api, "page=1&page_size=3&sort=messages&sort_reverse=true")
                == ["ash", "elm", "oak"]
        });
    });
}

#[test]
fn columns_choose_fields_at_any_depth() {
    on_any_broker(|broker| {
        let api = broker.api();
        broker.fill("jobs", ["a"]);
        api.await_has("queues/VHOST", json!([{"message_stats": {"publish": 1}}]));

        let chosen = json!({"name": "jobs", "message_stats": {"publish": 1}});
        let columns = "columns=name,message_stats.publish,nonsense";
        assert_eq!(api.read(&format!("queues/VHOST?{columns}")), json!([chosen]));
        assert_eq!(api.read(&format!("queues/VHOST?page=1&{columns}"))["items"], json!([chosen]));
        assert_eq!(api.read(&format!("queues/VHOST/jobs?{columns}")), chosen);
    });
}

#[test]
fn other_lists_are_paged_too() {
    on_any_broker(|broker| {
        let api = broker.api();
        for list in ["exchanges", "connections", "channels", "users", "queues/detailed"] {
            assert_has(&api.read(&format!("{list}?page=1&page_size=1")), json!({"page_size": 1}));
        }
        let exchanges = api.read("exchanges/VHOST?page=1&name=fan");
        assert_eq!(each(&exchanges["items"], "name"), ["amq.fanout"]);
    });
}
