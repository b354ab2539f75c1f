import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonArray;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Executable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Lets a test make objects and call their methods. Each line of input is a call in JSON, and gets a line in answer. */
public class Remote {
    private static final Gson JSON = new GsonBuilder().serializeNulls().create();

    /** Names a method of an object, or, without an object, a class to make one of. */
    private record Call(Integer object, String name, JsonArray arguments) {}

    private record Answer(Object result, String error) {}

    private final List<Object> objects = new ArrayList<>();

    public static void main(String[] arguments) throws Exception {
        var remote = new Remote();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var output = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            output.println(JSON.toJson(remote.answer(JSON.fromJson(line, Call.class))));
        }
        // The test is gone, and the threads of its clients must not outlive it.
        Runtime.getRuntime().halt(0);
    }

    private Answer answer(Call call) {
        try {
            return new Answer(call.object() == null ? make(call) : invoke(call), null);
        } catch (Throwable error) {
            error.printStackTrace();
            while (error.getCause() != null) {
                error = error.getCause();
            }
            return new Answer(null, error.toString());
        }
    }

    private Object make(Call call) throws ReflectiveOperationException {
        var constructor = Class.forName(call.name()).getConstructors()[0];
        objects.add(constructor.newInstance(arguments(call, constructor)));
        return objects.size() - 1;
    }

    private Object invoke(Call call) throws ReflectiveOperationException {
        var object = objects.get(call.object());
        var method = Arrays.stream(object.getClass().getMethods())
                .filter(it -> it.getName().equals(call.name()))
                .findAny()
                .orElseThrow(() -> new NoSuchMethodException(call.name()));
        return method.invoke(object, arguments(call, method));
    }

    private static Object[] arguments(Call call, Executable callee) {
        var types = callee.getGenericParameterTypes();
        var arguments = new Object[types.length];
        Arrays.setAll(arguments, at -> JSON.fromJson(call.arguments().get(at), types[at]));
        return arguments;
    }
}
