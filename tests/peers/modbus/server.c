/* Unit 7 on libmodbus: `server tcp` or `server rtu PATH`. It prints its port, or 0, once it is ready.
 *
 * Each area has addresses 0 to 199. Holding register N starts at N and input register N at 1000 + N.
 * Every third coil and every second discrete input is on.
 */
#include <arpa/inet.h>
#include <modbus/modbus.h>
#include <stdio.h>

enum { SIZE = 200, UNIT = 7 };

int main(int argc, char **argv) {
    modbus_mapping_t *map = modbus_mapping_new(SIZE, SIZE, SIZE, SIZE);
    for (int n = 0; n < SIZE; n++) {
        map->tab_bits[n] = n % 3 == 0;
        map->tab_input_bits[n] = n % 2 == 0;
        map->tab_registers[n] = n;
        map->tab_input_registers[n] = 1000 + n;
    }

    int serial = argc > 2, listener = -1;
    modbus_t *line = serial ? modbus_new_rtu(argv[2], 19200, 'N', 8, 1) : modbus_new_tcp("127.0.0.1", 0);
    struct sockaddr_in address = {0};
    socklen_t length = sizeof address;
    modbus_set_slave(line, UNIT);
    if (serial ? modbus_connect(line) : (listener = modbus_tcp_listen(line, 1)) < 0) return 1;
    if (!serial) getsockname(listener, (struct sockaddr *)&address, &length);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    if (!serial && modbus_tcp_accept(line, &listener) < 0) return 1;

    uint8_t request[MODBUS_MAX_ADU_LENGTH];
    for (int size; (size = modbus_receive(line, request)) >= 0;)
        if (size) modbus_reply(line, request, size, map);
    return 0;
}
