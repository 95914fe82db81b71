/* Every offset of docs/internals/formats.md, so that no change to a struct can move one unnoticed.
 */
#include "lib/codec/lossy.h"
#include "lib/codec/packed.h"
#include "shm/format/fields.h"
#include "shm/format/packet.h"
#include "shm/format/snapshot.h"

#define SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), "the format fixes " #type)
#define AT(type, member, offset)                                                                   \
    _Static_assert(offsetof(type, member) == (offset), "the format fixes " #type "." #member)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats are little-endian");

SIZE(region_config, 512);
AT(region_config, magic, 0);
AT(region_config, format_version, 8);
AT(region_config, mode, 12);
AT(region_config, checksum, 16);
AT(region_config, codec, 24);
AT(region_config, level, 28);
AT(region_config, backing, 32);
AT(region_config, keep, 36);
AT(region_config, reserved_at_once, 40);
AT(region_config, field_count, 44);
AT(region_config, schema_bytes, 48);
AT(region_config, block_bytes, 52);
AT(region_config, block_count, 56);
AT(region_config, writer_seats, 60);
AT(region_config, slots, 64);
AT(region_config, capacity, 72);
AT(region_config, memory, 80);
AT(region_config, replay_ratio, 88);
AT(region_config, name, 96);
AT(region_config, features, 352);
AT(region_config, max_error, 360);
AT(region_config, ratio_was_set, 364);
AT(region_config, id, 368);
AT(region_config, origin, 376);
AT(region_config, quality, 384);

SIZE(stored_field, 344);
AT(stored_field, name, 0);
AT(stored_field, role, 256);
AT(stored_field, dtype, 260);
AT(stored_field, rank, 264);
AT(stored_field, image, 268);
AT(stored_field, stack, 272);
AT(stored_field, stack_last, 276);
AT(stored_field, shape, 280);

SIZE(field_options, 16);
AT(field_options, codec, 0);
AT(field_options, is_mutable, 4);
AT(field_options, max_error, 8);
AT(field_options, rounded, 12);
AT(field_options, quality, 14);
AT(field_options, later, 15);

SIZE(packed_header, 8);
AT(packed_header, shift, 0);
AT(packed_header, max_error, 4);
AT(packed_header, band_rows, 6);

SIZE(lossy_header, 4);
AT(lossy_header, step, 0);
AT(lossy_header, zero, 2);

SIZE(row_header, 20);
AT(row_header, stream, 0);
AT(row_header, previous, 8);
AT(row_header, ticket, 0);
AT(row_header, reward, 8);
AT(row_header, version, 12);
AT(row_header, flags, 16);

SIZE(extent, 8);
AT(extent, offset, 0);
AT(extent, length, 4);

SIZE(frame_ref, 16);
AT(frame_ref, key, 0);
AT(frame_ref, delta, 8);

SIZE(row_frames, 20);
AT(row_frames, newest, 0);
AT(row_frames, older, 16);

SIZE(event, 16);
AT(event, sequence, 0);
AT(event, wake_at, 8);

SIZE(weight_copy, 16);
AT(weight_copy, version, 0);
AT(weight_copy, bytes, 8);

SIZE(region_state, 1536);
AT(region_state, head, 0);
AT(region_state, low, 64);
AT(region_state, shut_down, 72);
AT(region_state, max_priority, 76);
AT(region_state, blocks_touched, 80);
AT(region_state, seats_touched, 84);
AT(region_state, memory_limited, 88);
AT(region_state, clears, 92);
AT(region_state, ratio_start, 96);
AT(region_state, ratio_slack, 104);
AT(region_state, streams_opened, 112);
AT(region_state, chains_started, 120);
AT(region_state, released, 128);
AT(region_state, delivered, 136);
AT(region_state, ratio_forgiven, 144);
AT(region_state, updates, 152);
AT(region_state, stale_updates, 160);
AT(region_state, reader_wait_ns, 168);
AT(region_state, recounts_due, 176);
AT(region_state, weights_base, 184);
AT(region_state, episodes, 192);
AT(region_state, writers_died, 200);
AT(region_state, boot_id, 208);
AT(region_state, last_died, 216);
AT(region_state, last_died_stream, 248);
AT(region_state, on_step, 256);
AT(region_state, on_room, 320);
AT(region_state, on_request, 384);
AT(region_state, requests, 400);
AT(region_state, on_reply, 448);
AT(region_state, on_weights, 512);
AT(region_state, weights_version, 576);
AT(region_state, weights_capacity, 584);
AT(region_state, weights, 592);
AT(region_state, publisher_pid, 640);
AT(region_state, streams_before_job, 648);
AT(region_state, tickets_backed, 656);
AT(region_state, updates_backed, 664);
AT(region_state, columns_backed, 672);
AT(region_state, results_noted, 680);
AT(region_state, ratio_set, 688);
AT(region_state, lifetime, 696);
AT(region_state, results, 704);
AT(region_state, division, 1504);

SIZE(seat_entry, 128);
AT(seat_entry, word, 0);
AT(seat_entry, stream, 8);
AT(seat_entry, thread, 16);
AT(seat_entry, pid, 24);
AT(seat_entry, waiting, 28);
AT(seat_entry, request, 32);
AT(seat_entry, request_place, 40);
AT(seat_entry, reply, 48);
AT(seat_entry, wait_ns, 56);
AT(seat_entry, publishing, 64);
AT(seat_entry, steps, 72);
AT(seat_entry, end_ticket, 80);
AT(seat_entry, version, 88);
AT(seat_entry, left_block, 96);
AT(seat_entry, on_answer, 104);
AT(seat_entry, request_reward, 120);
AT(seat_entry, reply_version, 124);

SIZE(block_entry, 64);
AT(block_entry, word, 0);
AT(block_entry, committed, 8);
AT(block_entry, next, 16);
AT(block_entry, released, 24);
AT(block_entry, first_ticket, 32);
AT(block_entry, end_ticket, 40);
AT(block_entry, stream, 48);
AT(block_entry, sequence, 56);
AT(block_entry, data_bytes, 60);

SIZE(index_entry, 16);
AT(index_entry, place, 0);
AT(index_entry, priority, 8);

SIZE(column_entry, 32);
AT(column_entry, word, 0);
AT(column_entry, swap, 8);
AT(column_entry, end_ticket, 16);
AT(column_entry, sequence, 24);

SIZE(snapshot_values, 16);
AT(snapshot_values, checksum, 0);
AT(snapshot_values, steps, 8);

SIZE(snapshot_header, 16);
AT(snapshot_header, magic, 0);
AT(snapshot_header, format_version, 8);
AT(snapshot_header, zero, 12);

SIZE(snapshot_record, 32);
AT(snapshot_record, checksum, 0);
AT(snapshot_record, stream, 8);
AT(snapshot_record, sequence, 16);
AT(snapshot_record, rows, 20);
AT(snapshot_record, released_rows, 24);
AT(snapshot_record, data_bytes, 28);

SIZE(snapshot_trailer, 112);
AT(snapshot_trailer, magic, 0);
AT(snapshot_trailer, file_bytes, 8);
AT(snapshot_trailer, records, 16);
AT(snapshot_trailer, last_checksum, 24);
AT(snapshot_trailer, low, 32);
AT(snapshot_trailer, head, 40);
AT(snapshot_trailer, streams_opened, 48);
AT(snapshot_trailer, episodes, 56);
AT(snapshot_trailer, delivered, 64);
AT(snapshot_trailer, ratio_start, 72);
AT(snapshot_trailer, ratio_forgiven, 80);
AT(snapshot_trailer, weights_version, 88);
AT(snapshot_trailer, max_priority, 96);
AT(snapshot_trailer, memory_limited, 100);
AT(snapshot_trailer, checksum, 104);

SIZE(packet_header, 56);
AT(packet_header, checksum, 0);
AT(packet_header, magic, 8);
AT(packet_header, fields, 16);
AT(packet_header, number, 24);
AT(packet_header, closed_below, 32);
AT(packet_header, open_streams, 40);
AT(packet_header, records, 44);
AT(packet_header, block_bytes, 48);
AT(packet_header, errors, 52);

SIZE(packet_record, 32);
AT(packet_record, stream, 0);
AT(packet_record, row_begin, 8);
AT(packet_record, row_end, 12);
AT(packet_record, first_new_row, 16);
AT(packet_record, data_begin, 20);
AT(packet_record, data_end, 24);
AT(packet_record, flushed, 28);
