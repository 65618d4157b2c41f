use topicmesh_resources::{Credential, PasswordFormat, User, Users, UsersError, VhostRights};

#[test]
fn only_the_right_name_and_password_log_in() {
    let file =
        Users::new(vec![User::new("ada", &Credential::password(b"secret")).unwrap()]).to_json();
    assert!(!file.contains("secret"));
    let users = Users::from_json(file.as_bytes()).unwrap();
    assert!(users.authenticate("ada", b"secret").is_some());
    assert!(users.authenticate("ada", b"Secret").is_none());
    assert!(users.authenticate("bob", b"secret").is_none());
}

#[test]
fn a_later_version_of_the_file_is_refused() {
    let result = Users::from_json(br#"{"version": 2, "users": {}}"#);
    assert!(matches!(result, Err(UsersError::Version(2))));
}

#[test]
fn a_pattern_matches_whole_names() {
    let mut user = User::new("ada", &Credential::password(b"")).unwrap();
    for (pattern, name, allowed) in [
        ("*", "anything", true),
        ("prices", "prices", true),
        ("prices", "prices.eu", false),
        ("prices.*", "prices.eu", true),
        ("*.eu", "prices.eu.old", false),
        ("a*a", "a", false),
        ("a*b*c*d", "a-c-b-c-d", true),
        ("a*b*c*d", "a-c-b-d", false),
        ("amq.default", "", true),
    ] {
        user.publish = vec![pattern.into()];
        assert_eq!(user.may_publish("/", name), allowed, "{pattern} on {name}");
        assert!(!user.may_subscribe("/", name) && !user.may_admin("/", name));
    }
}

#[test]
fn hashes_are_standard_argon2() {
    use argon2::{Argon2, PasswordHasher, PasswordVerifier};
    let mut user = User::new("ada", &Credential::password(b"secret")).unwrap();
    Argon2::default().verify_password(b"secret", user.password_hash.as_str()).unwrap();
    user.password_hash = Argon2::default().hash_password(b"other").unwrap().to_string();
    assert!(user.verify(b"other") && !user.verify(b"secret"));
}

#[test]
fn rights_in_one_virtual_host_give_none_in_another() {
    let mut user = User::new("ada", &Credential::password(b"")).unwrap();
    let publish = vec!["*".to_owned()];
    user.virtual_hosts = vec![VhostRights { name: "shop-*".into(), publish, ..Default::default() }];
    assert!(user.may_enter("shop-eu") && user.may_publish("shop-eu", "orders"));
    assert!(!user.may_enter("/") && !user.may_enter("billing") && !user.may_publish("/", "orders"));

    user.subscribe = vec!["*".into()];
    assert!(
        user.may_enter("/") && user.may_subscribe("/", "q") && !user.may_subscribe("shop-eu", "q")
    );
}

#[test]
fn a_hash_from_rabbitmq_admits_its_password_and_not_itself() {
    // The worked example in RabbitMQ's guide to passwords.
    let hash = b"kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";
    let credential = Credential::read(hash, Some(PasswordFormat::RabbitMQSha256)).unwrap();
    let user = User::new("ada", &credential).unwrap();
    assert!(user.verify(b"test12") && !user.verify(b"test13") && !user.verify(hash));
    assert!(Credential::read(hash, Some(PasswordFormat::RabbitMQSha512)).is_none());
}
