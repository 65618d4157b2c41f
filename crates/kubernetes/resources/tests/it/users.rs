use topicmesh_resources::{User, Users, UsersError};

#[test]
fn only_the_right_name_and_password_log_in() {
    let file = Users::new(vec![User::new("ada", b"secret").unwrap()]).to_json();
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
    let mut user = User::new("ada", b"").unwrap();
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
        assert_eq!(user.may_publish(name), allowed, "{pattern} on {name}");
        assert!(!user.may_subscribe(name) && !user.may_admin(name));
    }
}

#[test]
fn hashes_are_standard_argon2() {
    use argon2::{Argon2, PasswordHasher, PasswordVerifier};
    let mut user = User::new("ada", b"secret").unwrap();
    Argon2::default().verify_password(b"secret", user.password_hash.as_str()).unwrap();
    user.password_hash = Argon2::default().hash_password(b"other").unwrap().to_string();
    assert!(user.verify(b"other") && !user.verify(b"secret"));
}
