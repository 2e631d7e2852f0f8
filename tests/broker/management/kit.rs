//! What the management stories share, on top of the features' kit.

pub use crate::features::kit::*;

/// The password of every user that `add_user` makes.
pub const PASSWORD: &str = "clover & sorrel";

pub const EVERYTHING: [&str; 3] = [".*"; 3];

pub const REFUSED: Closed = Closed::Channel(403);

/// A user, and the vhost that it enters.
pub struct User {
    pub name: String,
    endpoint: Endpoint,
}

impl Endpoint {
    /// A user who may do nothing yet.
    #[track_caller]
    pub fn add_user(&self, name: &str, tags: &str) -> User {
        let user = User { name: self.own(name), endpoint: self.clone() };
        let body = json!({"password": PASSWORD, "tags": tags});
        self.api().put(&user.path("users"), body).is(201);
        user
    }

    /// A user with patterns for configure, write and read in this vhost.
    #[track_caller]
    pub fn admit(&self, name: &str, tags: &str, patterns: [&str; 3]) -> User {
        let user = self.add_user(name, tags);
        user.permit(patterns);
        user
    }

    #[track_caller]
    pub fn add_vhost(&self, name: &str) -> Endpoint {
        let vhost = self.at(&self.own(name));
        vhost.api().put("vhosts/VHOST", json!({})).is(201);
        vhost
    }

    /// Sets the one policy of a story, for the queues whose names start with `jobs`.
    #[track_caller]
    pub fn govern(&self, definition: Value) {
        let policy = json!({"pattern": "^jobs", "apply-to": "queues", "definition": definition});
        self.api().set("policies/VHOST/rule", policy);
    }
}

impl User {
    /// `area/NAME`.
    pub fn path(&self, area: &str) -> String {
        format!("{area}/{}", encoded(&self.name))
    }

    #[track_caller]
    pub fn permit(&self, [configure, write, read]: [&str; 3]) {
        let body = json!({"configure": configure, "write": write, "read": read});
        self.endpoint.api().set(&self.path("permissions/VHOST"), body);
    }

    pub fn api(&self) -> Api {
        self.endpoint.api().as_user(&self.name, PASSWORD)
    }

    #[track_caller]
    pub fn log_in(&self) -> Result<Client, Closed> {
        self.endpoint.log_in_as(&self.name, PASSWORD)
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.log_in().expect("the user may log in")
    }
}

impl Api {
    /// One text field of each item of a list.
    #[track_caller]
    pub fn list(&self, path: &str, field: &str) -> Vec<String> {
        each(&self.read(path), field)
    }

    /// The bodies of a queue's ready messages, which stay where they are.
    #[track_caller]
    pub fn browse(&self, queue: &str) -> Vec<String> {
        self.list(&format!("queues/VHOST/{queue}/messages"), "payload")
    }

    /// The ids of a queue's ready messages.
    #[track_caller]
    pub fn ids(&self, queue: &str) -> Vec<String> {
        self.list(&format!("queues/VHOST/{queue}/messages"), "id")
    }
}

#[track_caller]
pub fn each(list: &Value, field: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("{list} is no list"));
    let text = |item: &Value| match item[field].as_str() {
        Some(text) => text.to_owned(),
        None => panic!("{item} has no {field}"),
    };
    items.iter().map(text).collect()
}

/// Checks the fields, separated by spaces, that strictly typed clients cannot do without.
#[track_caller]
pub fn assert_fields(object: &Value, is_right: fn(&Value) -> bool, fields: &str) {
    for field in fields.split_whitespace() {
        let value = field.split('.').fold(object, |value, name| &value[name]);
        assert!(is_right(value), "{field} is {value} in {object}");
    }
}

/// The body of a `publish`.
pub fn letter(key: &str, payload: &str) -> Value {
    json!({"routing_key": key, "payload": payload, "payload_encoding": "string", "properties": {}})
}

/// The body of a `get`.
pub fn taking(count: u32, ackmode: &str) -> Value {
    json!({"count": count, "ackmode": ackmode, "encoding": "auto"})
}
