//! How sensitive a record is.

crate::string_enum!(Classification {
    Public,
    Internal,
    Confidential,
    Restricted
});
