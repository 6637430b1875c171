//! The type codes of events and columns, under the names that the servers' sources give them.

/// The servers' `Log_event_type`. Kinds that no supported server writes are left out.
pub mod event_type {
    pub const QUERY_EVENT: u8 = 2;
    pub const STOP_EVENT: u8 = 3;
    pub const ROTATE_EVENT: u8 = 4;
    pub const INTVAR_EVENT: u8 = 5;
    pub const APPEND_BLOCK_EVENT: u8 = 9;
    pub const DELETE_FILE_EVENT: u8 = 11;
    pub const RAND_EVENT: u8 = 13;
    pub const USER_VAR_EVENT: u8 = 14;
    pub const FORMAT_DESCRIPTION_EVENT: u8 = 15;
    pub const XID_EVENT: u8 = 16;
    pub const BEGIN_LOAD_QUERY_EVENT: u8 = 17;
    pub const EXECUTE_LOAD_QUERY_EVENT: u8 = 18;
    pub const TABLE_MAP_EVENT: u8 = 19;
    pub const WRITE_ROWS_EVENT_V1: u8 = 23;
    pub const UPDATE_ROWS_EVENT_V1: u8 = 24;
    pub const DELETE_ROWS_EVENT_V1: u8 = 25;
    pub const INCIDENT_EVENT: u8 = 26;
    pub const HEARTBEAT_LOG_EVENT: u8 = 27;
    pub const IGNORABLE_LOG_EVENT: u8 = 28;
    pub const ROWS_QUERY_LOG_EVENT: u8 = 29;
    pub const WRITE_ROWS_EVENT: u8 = 30;
    pub const UPDATE_ROWS_EVENT: u8 = 31;
    pub const DELETE_ROWS_EVENT: u8 = 32;
    pub const GTID_LOG_EVENT: u8 = 33;
    pub const ANONYMOUS_GTID_LOG_EVENT: u8 = 34;
    pub const PREVIOUS_GTIDS_LOG_EVENT: u8 = 35;
    pub const TRANSACTION_CONTEXT_EVENT: u8 = 36;
    pub const VIEW_CHANGE_EVENT: u8 = 37;
    pub const XA_PREPARE_LOG_EVENT: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS_EVENT: u8 = 39;
    pub const TRANSACTION_PAYLOAD_EVENT: u8 = 40;
    pub const HEARTBEAT_LOG_EVENT_V2: u8 = 41;
    pub const GTID_TAGGED_LOG_EVENT: u8 = 42;

    // Only MariaDB writes the rest.
    pub const ANNOTATE_ROWS_EVENT: u8 = 160;
    pub const BINLOG_CHECKPOINT_EVENT: u8 = 161;
    pub const GTID_EVENT: u8 = 162;
    pub const GTID_LIST_EVENT: u8 = 163;
    pub const START_ENCRYPTION_EVENT: u8 = 164;
    pub const QUERY_COMPRESSED_EVENT: u8 = 165;
    pub const WRITE_ROWS_COMPRESSED_EVENT_V1: u8 = 166;
    pub const UPDATE_ROWS_COMPRESSED_EVENT_V1: u8 = 167;
    pub const DELETE_ROWS_COMPRESSED_EVENT_V1: u8 = 168;
    pub const WRITE_ROWS_COMPRESSED_EVENT: u8 = 169;
    pub const UPDATE_ROWS_COMPRESSED_EVENT: u8 = 170;
    pub const DELETE_ROWS_COMPRESSED_EVENT: u8 = 171;
}

/// The servers' `enum_field_types`, without the prefix `MYSQL_TYPE_`.
pub mod field_type {
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const NULL: u8 = 6;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const NEWDATE: u8 = 14;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TIMESTAMP2: u8 = 17;
    pub const DATETIME2: u8 = 18;
    pub const TIME2: u8 = 19;
    pub const TYPED_ARRAY: u8 = 20;
    pub const VECTOR: u8 = 242;
    pub const JSON: u8 = 245;
    pub const NEWDECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
    pub const TINY_BLOB: u8 = 249;
    pub const MEDIUM_BLOB: u8 = 250;
    pub const LONG_BLOB: u8 = 251;
    pub const BLOB: u8 = 252;
    pub const VAR_STRING: u8 = 253;
    pub const STRING: u8 = 254;
    pub const GEOMETRY: u8 = 255;

    // Only MariaDB writes the rest.
    pub const BLOB_COMPRESSED: u8 = 140;
    pub const VARCHAR_COMPRESSED: u8 = 141;
}
